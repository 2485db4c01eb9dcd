// All JSON output; docs/monitoring.md has the schema.
#include "gpualloc/cli/output/json.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <optional>

#include "gpualloc/base/record_codec.hpp"
#include "gpualloc/base/time_format.hpp"
#include "gpualloc/cli/output/gpu_rows.hpp"
#include "gpualloc/cli/output/owner_name.hpp"
#include "gpualloc/cli/output/stdout_writer.hpp"
#include "gpualloc/store/ledger_codec.hpp"

namespace gpualloc::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr int json_schema_version = 1;

/// Equivalent to Json::dump with ensure_ascii and error_handler_t::replace. Json::dump constructs a
/// serializer and a string on every call, so this keeps both.
class JsonAppender {
public:
    /// Keeps a reference to `output`.
    explicit JsonAppender(std::string& output)
        : serializer_(nlohmann::detail::output_adapter<char>(output), ' ', Json::error_handler_t::replace) {}

    void append_value(const Json& value) {
        serializer_.dump(value, /*pretty_print=*/false, /*ensure_ascii=*/true, /*indent_step=*/0);
    }

private:
    nlohmann::detail::serializer<Json> serializer_;
};

std::string format_json_line(const Json& document) {
    std::string line;
    JsonAppender(line).append_value(document);
    return line + "\n";
}

/// Writes one document to stdout a value at a time, because nlohmann serializes only complete trees. It adds
/// the brackets and separators.
class JsonStreamWriter {
public:
    void begin_object() { begin_container('{', '}'); }

    /// Begins an array as the member `key` of the current object.
    void begin_array(std::string_view key) {
        write_key(key);
        begin_container('[', ']');
    }

    /// Ends the innermost object or array. Ending the outermost one flushes the document.
    void end_container() {
        buffer_ += closing_brackets_.back();
        closing_brackets_.pop_back();
        needs_comma_ = true;
        if (closing_brackets_.empty()) print_text(buffer_.append("\n"));
    }

    void write_member(std::string_view key, const Json& value) {
        write_key(key);
        write_value(value);
    }

    void write_value(const Json& value) {
        write_formatted_value([&](const std::string&) { appender_.append_value(value); });
    }

    /// `append_value` appends one valid JSON value to its argument.
    void write_formatted_value(const auto& append_value) {
        if (needs_comma_) buffer_ += ',';
        append_value(buffer_);
        needs_comma_ = true;
        flush_if_full(buffer_);
    }

    /// Writes the member `key` as an array of objects. `set_members(object, item)` must set the same keys for
    /// every item, because one object is reused.
    template <class Items, class MemberSetter>
    void write_object_array(std::string_view key, const Items& items, const MemberSetter& set_members) {
        begin_array(key);
        Json object = Json::object();
        for (const auto& item : items) {
            set_members(object, item);
            write_value(object);
        }
        end_container();
    }

private:
    void write_key(std::string_view key) {
        write_value(key);
        buffer_ += ':';
        needs_comma_ = false;
    }

    void begin_container(char opening_bracket, char closing_bracket) {
        if (needs_comma_) buffer_ += ',';
        buffer_ += opening_bracket;
        closing_brackets_.push_back(closing_bracket);
        needs_comma_ = false;
    }

    std::string buffer_;
    JsonAppender appender_{buffer_};
    std::vector<char> closing_brackets_;
    bool needs_comma_ = false;
};

/// Reuses the storage of `target` if it already is a string.
void set_string(Json& target, std::string_view value) {
    if (target.is_string()) {
        target.get_ref<std::string&>() = value;
    } else {
        target = value;
    }
}

void set_string_or_null(Json& target, std::string_view value) {
    if (value.empty()) {
        target = nullptr;
    } else {
        set_string(target, value);
    }
}

void set_time_or_null(Json& target, std::time_t time) {
    set_string_or_null(target, time == 0 ? "" : text::format_iso_time(time));
}

/// Reuses the storage of `target` if it already is an array.
void set_gpu_list(Json& target, const GpuList& gpus) {
    if (!target.is_array()) target = Json::array();
    target.get_ref<Json::array_t&>().assign(gpus.begin(), gpus.end());
}

Json make_string_or_null(std::string_view value) {
    return value.empty() ? Json() : Json(value);
}

template <class Value>
Json make_value_or_null(const std::optional<Value>& value) {
    return value ? Json(*value) : Json();
}

double convert_shares_to_gpus(std::int64_t shares) {
    return static_cast<double>(shares) / shares_per_gpu;
}

Json make_variables_object(const gpu::Variables& variables) {
    Json object = Json::object();
    for (const auto& [name, value] : variables) object[name] = value;
    return object;
}

void set_gpu_members(Json& object, const GpuRow& row) {
    const Gpu& gpu = *row.gpu;
    object["number"] = row.gpu_index;
    set_string(object["state"], get_gpu_state_name(row.state));
    object["granted"] = convert_shares_to_gpus(row.granted_share);
    object["idle"] = row.is_idle();
    set_string_or_null(object["model"], gpu.model);
    set_string_or_null(object["uuid"], gpu.uuid);
    set_string_or_null(object["pci"], gpu.pci_address);
    set_string_or_null(object["profile"], gpu.mig_profile);
    object["card"] = gpu.is_slice() ? Json(gpu.card_index) : Json();
    object["numa"] = gpu.numa_node >= 0 ? Json(gpu.numa_node) : Json();
    object["memory_mib"] = gpu.memory_mib > 0 ? Json(gpu.memory_mib) : Json();
    object["used_mib"] = make_value_or_null(gpu.status.used_memory_mib);
    object["utilisation"] = make_value_or_null(gpu.status.utilisation_percent);
    set_string_or_null(object["fault"], gpu.status.fault);
    object["drained"] = make_value_or_null(gpu.drain_reason);
    Json& strays = object["strays"] = Json::array();
    for (const GpuProcess* stray : row.strays) {
        strays.push_back({{"pid", stray->pid},
                          {"user", make_string_or_null(stray->user_name)},
                          {"command", make_string_or_null(stray->command)}});
    }
}

void set_grant_members(Json& object, const Grant& grant) {
    set_string(object["id"], grant.id);
    set_string_or_null(object["parent"], grant.parent_id);
    set_string(object["kind"], store::get_grant_kind_name(grant.kind));
    set_string_or_null(object["name"], grant.name);
    set_string_or_null(object["user"], get_owner_name(grant.uid));
    set_gpu_list(object["gpus"], grant.gpus);
    object["share"] = convert_shares_to_gpus(grant.share);
    set_time_or_null(object["since"], grant.start_time);
    Json& pids = object["pids"] = Json::array();
    for (const Holder& holder : grant.holders) pids.push_back(holder.process.pid);
}

void set_waiter_members(Json& object, const Waiter& waiter) {
    set_string(object["id"], waiter.id);
    set_string_or_null(object["parent"], waiter.parent_id);
    set_string_or_null(object["user"], get_owner_name(waiter.uid));
    object["amount"] = convert_shares_to_gpus(waiter.amount.get_total_shares());
    set_time_or_null(object["since"], waiter.start_time);
    object["pid"] = waiter.process.pid;
    object["passed_over"] = waiter.is_parked;
}

/// Appends `value` as a string, or null if it is empty. Only text that needs escaping goes through nlohmann.
void append_string_or_null(std::string& output, std::string_view value) {
    const auto is_plain = [](char byte) { return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\'; };
    if (value.empty()) {
        output += "null";
    } else if (std::ranges::all_of(value, is_plain)) {
        output += '"';
        output += value;
        output += '"';
    } else {
        JsonAppender(output).append_value(value);
    }
}

/// Formats the object directly, because building and serializing a tree dominates the time of a long history.
void append_history_entry(std::string& output, const store::HistoryEntry& entry) {
    append_string_or_null(output += R"({"id":)", entry.id);
    append_string_or_null(output += R"(,"name":)", entry.name);
    append_string_or_null(output += R"(,"user":)", get_owner_name(entry.uid));
    record::append_value(output += R"(,"gpus":[)", entry.gpus);
    if (entry.share == shares_per_gpu) {
        output += R"(],"share":1)";  // the status has 1.0
    } else {
        JsonAppender(output += R"(],"share":)").append_value(convert_shares_to_gpus(entry.share));
    }
    if (entry.start_time == 0) {
        output += R"(,"start":null)";
    } else {
        text::append_iso_time(output += R"(,"start":")", entry.start_time);
        output += '"';
    }
    text::append_iso_time(entry.has_inexact_end() ? output += R"(,"ended_by":")" : output += R"(,"end":")",
                          entry.end_time);
    output += R"(","how":")";
    output += store::get_end_reason_name(entry.end_reason);
    output += R"(","exit_status":)";
    if (entry.exit_status) {
        record::append_value(output, *entry.exit_status);
    } else {
        output += "null";
    }
    output += '}';
}

void set_usage_members(Json& object, const UsageByUid::value_type& uid_and_usage) {
    // std::rint is inlined. std::round would link libm, and loading it adds about 10% to every call.
    const auto round_to_six_decimals = [](double value) { return std::rint(value * 1e6) / 1e6; };
    const auto& [uid, usage] = uid_and_usage;
    set_string_or_null(object["user"], get_owner_name(uid));
    object["grants"] = usage.grant_count;
    object["gpu_hours_least"] = round_to_six_decimals(usage.exact_gpu_hours);
    object["gpu_hours_most"] = round_to_six_decimals(usage.get_max_gpu_hours());
}

}  // namespace

std::string format_assignment_json(const alloc::Assignment& assignment) {
    const Json document{{"schema", json_schema_version},
                        {"grant", make_string_or_null(assignment.grant.id)},
                        {"gpus", assignment.access.granted_gpus},
                        {"share", convert_shares_to_gpus(assignment.grant.share)},
                        {"list", assignment.format_list()},
                        {"variables", make_variables_object(assignment.make_variables())}};
    return format_json_line(document);
}

std::string format_failure_json(std::string_view error_message) {
    const Json document{{"schema", json_schema_version},
                        {"error", error_message},
                        {"gpus", Json::array()},
                        {"list", "-1"},
                        {"variables", make_variables_object(gpu::make_no_device_variables())}};
    return format_json_line(document);
}

void print_status_json(const std::vector<alloc::NodeReport>& reports) {
    JsonStreamWriter writer;
    writer.begin_object();
    writer.write_member("schema", json_schema_version);
    writer.begin_array("nodes");
    for (const alloc::NodeReport& report : reports) {
        writer.begin_object();
        writer.write_member("name", report.name);
        writer.write_member("verified", report.is_verified);
        writer.write_member("problem", make_string_or_null(report.problem));
        writer.write_object_array("gpus", make_gpu_rows(report), set_gpu_members);
        writer.write_object_array("grants", report.ledger.grants, set_grant_members);
        writer.write_object_array("waiters", report.ledger.waiters, set_waiter_members);
        writer.end_container();
    }
    writer.end_container();
    writer.end_container();
}

void print_history_json(const HistoryReader& read_entries) {
    JsonStreamWriter writer;
    writer.begin_object();
    writer.write_member("schema", json_schema_version);

    UsageByUid usage_by_uid;
    writer.begin_array("grants");
    read_entries([&](const store::HistoryEntry& entry) {
        usage_by_uid[entry.uid].add_entry(entry);
        writer.write_formatted_value([&](std::string& output) { append_history_entry(output, entry); });
    });
    writer.end_container();

    writer.write_object_array("users", usage_by_uid, set_usage_members);
    writer.end_container();
}

}  // namespace gpualloc::cli
