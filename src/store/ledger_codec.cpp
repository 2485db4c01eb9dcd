// Serializes and parses the ledger.
#include "gpualloc/store/ledger_codec.hpp"

#include <fmt/format.h>

#include <optional>
#include <utility>

#include "gpualloc/base/error.hpp"
#include "gpualloc/base/record_codec.hpp"
#include "gpualloc/base/time_format.hpp"
#include "gpualloc/store/gpu_indexes.hpp"
#include "gpualloc/store/ledger_fields.hpp"
#include "gpualloc/store/ledger_upgrade.hpp"
#include "gpualloc/store/ledger_validation.hpp"
#include "gpualloc/store/legacy_ledger.hpp"

namespace gpualloc::store {
namespace {

constexpr std::string_view ledger_version = "2";

/// Appends "TYPE id", with which every record of a grant or a waiter begins.
void append_record_head(std::string& output, std::string_view type, std::string_view encoded_id) {
    output += type;
    output += ' ';
    output += encoded_id;
}

/// Also ends the line.
void append_gpu_indexes(std::string& output, const GpuList& gpus) {
    for (const int index : gpus) {
        output += ' ';
        record::append_value(output, index);
    }
    output += '\n';
}

/// Appends the ALLOC record, and a GPU record for each granted GPU that has an identity.
void append_allocation_records(std::string& output, const Ledger& ledger) {
    const GpuList granted_gpus = ledger.get_granted_gpus();
    output += "ALLOC";
    append_gpu_indexes(output, granted_gpus);
    for (const int index : granted_gpus) {
        if (index >= std::ssize(ledger.gpu_ids) || ledger.gpu_ids[index].empty()) continue;
        output += "GPU ";
        record::append_value(output, index);
        output += ' ';
        record::append_value(output, ledger.gpu_ids[index]);
        output += '\n';
    }
}

void append_grant_records(std::string& output, const Grant& grant) {
    const std::string encoded_id = text::percent_encode(grant.id);
    const std::string_view type = grant.gpus.empty() ? "NOGPU" : grant.parent_id.empty() ? "JOBID" : "STEP";
    append_record_head(output, type, encoded_id);
    append_gpu_indexes(output, grant.gpus);

    append_record_head(output, "STAMP", encoded_id);
    output += ' ';
    text::append_iso_time(output, grant.start_time);
    output += '\n';

    append_record_head(output, "ABOUT", encoded_id);
    record::append_fields(output, grant, grant_fields);
    for (const Holder& holder : grant.holders) {
        append_record_head(output, "HOLDER", encoded_id);
        record::append_fields(output, holder, holder_fields);
    }
}

/// Parses the lines after VERSION. After a ParseError it can continue with the next line, and keeps the
/// values that it had read from the invalid one.
class LedgerParser {
public:
    Ledger ledger;

    void parse_line(std::string_view line) {
        const std::string_view type = text::consume_token(line);
        if (type.empty() || type.starts_with('#')) return;
        if (has_end_record_) throw ParseError("unexpected record after END");
        if (type == "STAMP" || type == "ABOUT" || type == "HOLDER") {
            parse_grant_detail(type, line);
        } else if (type == "JOBID" || type == "STEP" || type == "NOGPU") {
            parse_grant_start(line);
        } else if (type == "WAIT") {
            parse_waiter(line);
        } else if (type == "GPU") {
            parse_gpu_identity(line);
        } else if (type == "ALLOC") {
            allocated_gpus_ = parse_gpu_indexes(line);
        } else if (type == "NODE") {
            record::parse_fields(line, ledger, node_fields);
        } else if (type == "END") {
            has_end_record_ = true;
        } else {
            throw ParseError("unknown record type " + text::quote_excerpt(type));
        }
    }

    /// Checks the constraints that span records.
    void check_complete() const {
        if (!has_end_record_) throw ParseError("the file is truncated: no END record");
        if (is_about_pending_) throw ParseError("the last grant has no ABOUT record");
        validate_node_record(ledger);
        if (allocated_gpus_ != ledger.get_granted_gpus()) {
            throw ParseError("the ALLOC record is missing or does not match the GPUs of the grants");
        }
        for (const Grant& grant : ledger.grants) validate_grant_liveness(grant);
    }

private:
    static void parse_id(std::string_view token, std::string& id) {
        if (!record::parse_value(token, id)) throw ParseError("invalid id " + text::quote_excerpt(token));
    }

    void parse_grant_start(std::string_view line) {
        const bool previous_lacks_about = std::exchange(is_about_pending_, true);
        current_encoded_id_ = text::consume_token(line);
        Grant& grant = ledger.grants.emplace_back();
        parse_id(current_encoded_id_, grant.id);
        grant.gpus = parse_gpu_indexes(line);
        register_grant(grant, grant_ids_);
        // Checked last, so that salvage_ledger keeps this grant.
        if (previous_lacks_about) throw ParseError("the preceding grant has no ABOUT record");
    }

    void parse_grant_detail(std::string_view type, std::string_view line) {
        const std::string_view encoded_id = text::consume_token(line);
        if (encoded_id.empty() || encoded_id != current_encoded_id_) {
            throw ParseError(fmt::format("the {} record of {} does not follow its grant", type,
                                         text::quote_excerpt(encoded_id)));
        }
        Grant& grant = ledger.grants.back();
        if (type == "STAMP") {
            const std::string_view time = text::trim(line);
            if (!record::assign_parsed(text::parse_time(time), grant.start_time)) {
                throw ParseError("invalid STAMP time " + text::quote_excerpt(time));
            }
        } else if (type == "HOLDER") {
            Holder holder;
            record::parse_fields(line, holder, holder_fields);
            validate_holder(holder);
            grant.holders.push_back(std::move(holder));
        } else {
            record::parse_fields(line, grant, grant_fields);
            validate_grant_details(grant, grant_ids_);
            is_about_pending_ = false;
        }
    }

    void parse_waiter(std::string_view line) {
        Waiter waiter;
        parse_id(text::consume_token(line), waiter.id);
        record::parse_fields(line, waiter, waiter_fields);
        validate_waiter(waiter);
        ledger.waiters.push_back(std::move(waiter));
    }

    void parse_gpu_identity(std::string_view line) {
        const GpuList indexes = parse_gpu_indexes(text::consume_token(line));
        if (indexes.size() != 1) throw ParseError("invalid GPU record: expected one index");
        const int index = indexes.front();
        if (index >= std::ssize(ledger.gpu_ids)) ledger.gpu_ids.resize(index + 1);
        parse_id(text::consume_token(line), ledger.gpu_ids[index]);
    }

    std::pmr::monotonic_buffer_resource id_memory_;
    GrantIdSet grant_ids_{&id_memory_};
    std::string_view current_encoded_id_;  ///< of the last grant
    std::optional<GpuList> allocated_gpus_;
    bool is_about_pending_ = false;  ///< the last grant has no valid ABOUT record yet
    bool has_end_record_ = false;
};

/// If `contents` starts with a VERSION line, removes it and returns its value.
std::optional<std::string_view> consume_version_line(std::string_view& contents) {
    if (!contents.starts_with("VERSION ")) return std::nullopt;
    text::consume_token(contents);
    return text::trim(text::consume_until(contents, '\n'));
}

Ledger parse_ledger_records(std::string_view records) {
    constexpr std::size_t typical_min_grant_bytes = 128;
    LedgerParser parser;
    parser.ledger.grants.reserve(records.size() / typical_min_grant_bytes);
    for (std::size_t line_number = 2; !records.empty(); ++line_number) {
        try {
            parser.parse_line(text::consume_until(records, '\n'));
        } catch (ParseError& error) {
            error.line_number = line_number;
            throw;
        }
    }
    parser.check_complete();
    return std::move(parser.ledger);
}

[[noreturn]] void throw_corrupt_ledger(const std::string& path, std::size_t line_number,
                                       std::string_view description) {
    const std::string location = line_number > 0 ? fmt::format(" at line {}", line_number) : "";
    throw Error(ErrorCode::state, fmt::format("{} is damaged{}: {}; an admin can run gpualloc --repair", path,
                                              location, description));
}

/// Returns the values of all lines, ignoring errors. The result may violate the ledger's constraints.
Ledger parse_ignoring_errors(std::string_view records) {
    LedgerParser parser;
    while (!records.empty()) {
        try {
            parser.parse_line(text::consume_until(records, '\n'));
        } catch (const ParseError&) {
            continue;
        }
    }
    return std::move(parser.ledger);
}

}  // namespace

std::string format_ledger(const Ledger& ledger) {
    try {
        validate_ledger(ledger);
    } catch (const ParseError& error) {
        throw Error(ErrorCode::state, fmt::format("cannot write the ledger: {}", error.what()));
    }

    constexpr std::size_t typical_max_entry_bytes = 256;
    std::string output;
    output.reserve(typical_max_entry_bytes * (1 + ledger.grants.size() + ledger.waiters.size()));
    output.append("VERSION ").append(ledger_version).append("\nNODE");
    record::append_fields(output, ledger, node_fields);
    append_allocation_records(output, ledger);
    for (const Grant& grant : ledger.grants) append_grant_records(output, grant);
    for (const Waiter& waiter : ledger.waiters) {
        append_record_head(output, "WAIT", text::percent_encode(waiter.id));
        record::append_fields(output, waiter, waiter_fields);
    }
    output += "END\n";
    return output;
}

Ledger parse_ledger(std::string_view contents, const std::string& path) {
    contents = text::strip_bom(contents);
    const auto version = consume_version_line(contents);
    try {
        if (!version) return parse_legacy_ledger(contents);
        if (version == ledger_version) return parse_ledger_records(contents);
        if (version == "1") {
            Ledger ledger = parse_ledger_records(contents);
            upgrade_version1_ledger(ledger);
            return ledger;
        }
    } catch (const ParseError& error) {
        throw_corrupt_ledger(path, error.line_number, error.what());
    }
    if (!text::parse_integer<unsigned>(*version)) {
        throw_corrupt_ledger(path, 1, "invalid version " + text::quote_excerpt(*version));
    }
    throw Error(
        ErrorCode::state,
        fmt::format("{} is of version {}, which this gpualloc cannot read; upgrade it", path, *version));
}

Ledger salvage_ledger(std::string_view contents) {
    bool is_version1 = false;
    try {
        return parse_ledger(contents, "");
    } catch (const Error&) {
        is_version1 = consume_version_line(contents) == "1";
    }
    Ledger parsed = parse_ignoring_errors(contents);
    if (is_version1) upgrade_version1_ledger(parsed);
    Ledger salvaged{.boot_id = parsed.boot_id,
                    .namespace_id = parsed.namespace_id,
                    .gpu_ids = parsed.gpu_ids,
                    .unknown_fields = parsed.unknown_fields};
    GrantIdSet ids;
    for (Grant& grant : parsed.grants) {
        // Only a grant with a holder can be verified against the running processes.
        if (grant.kind == GrantKind::imported || grant.holders.empty() || grant.id.empty()) continue;
        if (!ids.contains(grant.parent_id)) grant.parent_id.clear();
        if (!is_valid_share(grant.share)) grant.share = shares_per_gpu;
        if (grant.request_process.pid < 0) grant.request_process = {};
        if (grant.supervisor.pid < 0) grant.supervisor = {};
        if (!is_valid_exit_status(grant.exit_status.value_or(0))) grant.exit_status.reset();
        if (ids.insert(grant.id).second) salvaged.grants.push_back(std::move(grant));
    }
    return salvaged;
}

std::string_view get_grant_kind_name(GrantKind kind) {
    return grant_kind_names.at(static_cast<std::size_t>(kind));
}

}  // namespace gpualloc::store
