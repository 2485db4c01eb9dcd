// Parses execd's binary record of a job, such as jobs/00/0000/0001.1.
#include "gpualloc/scheduler/grid_engine/spool/job_record.hpp"

#include <algorithm>
#include <array>
#include <bit>

namespace gpualloc::grid_engine {
namespace {

constexpr std::uint32_t status_with_descriptor = 1;
constexpr int max_nesting_depth = 16;

/// A letter for each type code: d double, w word, b bool, s string, l list, o object, r reference, h host
/// name, q 64-bit word. Grid Engine cannot serialize the types marked '?'.
constexpr std::string_view field_type_letters = "??dw??b?slorhq";

/// The encoding of a record, and the descriptor of its job element, which the file omits.
struct RecordFormat {
    enum class Scheduler { son_of_grid_engine, open_cluster_scheduler_9_0, open_cluster_scheduler_9_1 };

    Scheduler scheduler;
    std::uint32_t version;
    std::string_view job_field_types;
    std::size_t job_tasks_field;
};

/// Ten fields per line, from JB_job_number to JB_binding.
constexpr std::string_view son_of_grid_engine_job_fields =
    "wswlllllls"
    "ssssswswww"
    "swswssbwbw"
    "wlwlllwsow"
    "wlllbllllw"
    "lsllssllll"
    "lllllhrllw"
    "wwwllddddd"
    "dwwwl";

/// From JB_job_number to JB_ja_tasks. The later fields differ between versions, and are not read.
constexpr std::string_view open_cluster_scheduler_job_fields =
    "wswlllllls"
    "ssssswsqqq"
    "swswssbwbw"
    "wlwlllwsow"
    "wlllblwlsl"
    "ssllllllll"
    "l";

using enum RecordFormat::Scheduler;
constexpr std::array record_formats{
    RecordFormat{son_of_grid_engine, 0x10020000, son_of_grid_engine_job_fields, 64},
    RecordFormat{open_cluster_scheduler_9_0, 0x10020000, open_cluster_scheduler_job_fields, 60},
    RecordFormat{open_cluster_scheduler_9_1, 0x10021000, open_cluster_scheduler_job_fields, 60}};

// Field indexes in the elements of each type.
enum {
    job_number_field = 0,
    job_name_field = 1,
    job_owner_field = 20,
    job_type_field = 27,
    job_requests_field = 45
};
enum { request_set_scope_field = 0, request_set_requests_field = 1 };
enum { granted_name_field = 1, granted_amount_field = 2, granted_ids_field = 3 };
enum { rsmap_id_field = 0 };
enum { request_name_field = 0, request_amount_field = 4, request_consumable_field = 6 };
enum { task_number_field = 0, task_queues_field = 7, task_granted_resources_field = 8 };
enum { queue_host_field = 2, queue_slots_field = 3 };

constexpr std::uint32_t interactive_type_mask = 0x04 | 0x08 | 0x10;  // qlogin, qrsh CMD, qrsh
constexpr std::uint32_t array_type_mask = 0x80;

/// Once it is stopped, by invalid input or by its caller, every read returns zero and every loop ends.
class PackedRecordReader {
public:
    PackedRecordReader(std::string_view bytes, RecordFormat::Scheduler scheduler)
        : input_(bytes), scheduler_(scheduler) {}

    [[nodiscard]] bool is_son_of_grid_engine() const { return scheduler_ == son_of_grid_engine; }
    [[nodiscard]] bool is_stopped() const { return is_stopped_; }
    void stop_unless(bool condition) {
        if (!condition) stop_reading();
    }
    void stop_reading() {
        is_stopped_ = true;
        input_ = {};
    }

    std::uint32_t read_word() { return static_cast<std::uint32_t>(read_big_endian(4)); }
    double read_double() { return std::bit_cast<double>(read_big_endian(8)); }
    std::string_view read_string() {
        const std::string_view value = read_bytes(input_.find('\0'));
        read_bytes(1);
        return value;
    }

    /// Calls `read_field(index, type)` for each field. It either reads the field and returns true, or returns
    /// false to have it skipped.
    template <class ReadField>
    void read_element(std::string_view field_types, const ReadField& read_field) {
        stop_unless(++depth_ <= max_nesting_depth);
        if (read_word() == status_with_descriptor) stop_unless(read_descriptor().starts_with(field_types));
        if (is_son_of_grid_engine()) {
            stop_unless(read_word() == field_types.size());
            read_bytes((field_types.size() + 7) / 8);
        }
        for (std::size_t index = 0; index < field_types.size() && !is_stopped_; ++index) {
            if (!read_field(index, field_types[index])) skip_field(field_types[index]);
        }
        --depth_;
    }

    /// Calls read_element for each element.
    template <class ReadField>
    void read_list(const ReadField& read_field) {
        const bool has_list = read_word() != 0;
        if (!has_list) return;
        const bool has_length = scheduler_ != open_cluster_scheduler_9_1;
        std::uint32_t remaining_count = has_length ? read_word() : 0;
        read_string();                             // name
        if (is_son_of_grid_engine()) read_word();  // flag
        const std::string field_types = read_descriptor();
        while (!is_stopped_ && (has_length ? remaining_count-- : read_word()) != 0)
            read_element(field_types, read_field);
    }

private:
    static bool read_no_field(std::size_t /*index*/, char /*type*/) { return false; }

    std::string_view read_bytes(std::size_t byte_count) {
        stop_unless(byte_count <= input_.size());
        const std::string_view bytes = input_.substr(0, byte_count);
        input_.remove_prefix(bytes.size());
        return bytes;
    }

    std::uint64_t read_big_endian(std::size_t byte_count) {
        std::uint64_t value = 0;
        for (const char byte : read_bytes(byte_count)) value = value << 8 | static_cast<unsigned char>(byte);
        return value;
    }

    /// Returns the type letter of each field.
    std::string read_descriptor() {
        std::string field_types;
        for (std::uint32_t remaining_count = read_word(); remaining_count > 0 && !is_stopped_;
             --remaining_count) {
            read_word();  // name
            const std::size_t type_code = read_word() & 0xff;
            field_types += type_code < field_type_letters.size() ? field_type_letters[type_code] : '?';
        }
        return field_types;
    }

    void skip_field(char type) {
        switch (type) {
            case 'w':
            case 'b': read_bytes(4); break;
            case 'd':
            case 'q': read_bytes(8); break;
            case 's':
            case 'h': read_string(); break;
            case 'l': read_list(read_no_field); break;
            case 'o':
                if (read_word() != 0) read_element(read_descriptor(), read_no_field);
                break;
            case 'r': break;
            default: stop_reading();
        }
    }

    std::string_view input_;
    RecordFormat::Scheduler scheduler_;
    int depth_ = 0;
    bool is_stopped_ = false;
};

void read_request_list(PackedRecordReader& reader, RequestScope scope,
                       std::vector<ResourceRequest>& requests) {
    // By the code of the consumable column: NO, YES, JOB and HOST.
    constexpr std::array consumable_types{ConsumableType::per_job, ConsumableType::per_slot,
                                          ConsumableType::per_job, ConsumableType::per_host};
    const std::size_t code_count = reader.is_son_of_grid_engine() ? 3 : consumable_types.size();
    reader.read_list([&](std::size_t index, char type) {
        if (index == request_name_field) {
            reader.stop_unless(type == 's');
            requests.push_back({.name = std::string(reader.read_string()), .scope = scope});
        } else if (index == request_amount_field) {
            reader.stop_unless(type == 'd');
            requests.back().amount = clamp_request_amount(reader.read_double());
        } else if (index == request_consumable_field) {
            const std::uint32_t consumable = reader.read_word();
            reader.stop_unless(type == 'w' && consumable < code_count);
            if (!reader.is_stopped()) requests.back().consumable_type = consumable_types.at(consumable);
        } else {
            return false;
        }
        return true;
    });
}

/// Open Cluster Scheduler has one list of requests for each scope.
void read_request_sets(PackedRecordReader& reader, std::vector<ResourceRequest>& requests) {
    constexpr std::array scopes{RequestScope::global, RequestScope::master, RequestScope::slave};
    RequestScope scope = RequestScope::global;
    reader.read_list([&](std::size_t index, char type) {
        if (index == request_set_scope_field) {
            const std::uint32_t scope_code = reader.read_word();
            reader.stop_unless(type == 'w' && scope_code < scopes.size());
            if (!reader.is_stopped()) scope = scopes.at(scope_code);
        } else if (index == request_set_requests_field) {
            reader.stop_unless(type == 'l');
            read_request_list(reader, scope, requests);
        } else {
            return false;
        }
        return true;
    });
}

void read_rsmap_id_list(PackedRecordReader& reader, std::vector<std::string>& ids) {
    reader.read_list([&](std::size_t index, char type) {
        if (index != rsmap_id_field) return false;
        reader.stop_unless(type == 's');
        ids.emplace_back(reader.read_string());
        return true;
    });
}

void read_granted_resources(PackedRecordReader& reader, std::vector<GrantedResource>& resources) {
    reader.read_list([&](std::size_t index, char type) {
        if (index == 0) resources.emplace_back();
        if (index == granted_name_field) {
            reader.stop_unless(type == 's');
            resources.back().name = reader.read_string();
        } else if (index == granted_amount_field) {
            reader.stop_unless(type == 'd');
            resources.back().amount = clamp_request_amount(reader.read_double());
        } else if (index == granted_ids_field) {
            reader.stop_unless(type == 'l');
            read_rsmap_id_list(reader, resources.back().rsmap_ids);
        } else if (type == 'h') {  // its index differs between versions
            resources.back().host = reader.read_string();
        } else {
            return false;
        }
        return true;
    });
}

void read_queue_list(PackedRecordReader& reader, std::vector<QueueSlots>& queue_slots) {
    reader.read_list([&](std::size_t index, char type) {
        if (index == queue_host_field) {
            reader.stop_unless(type == 'h');
            queue_slots.push_back({.host = std::string(reader.read_string())});
        } else if (index == queue_slots_field) {
            reader.stop_unless(type == 'w');
            queue_slots.back().slot_count =
                static_cast<int>(std::min<std::uint32_t>(reader.read_word(), max_slot_count));
        } else {
            return false;
        }
        return true;
    });
}

/// Reads the record's only array task up to the last field that is needed, and returns true if it has a
/// queue. Then stops the reader, because the rest includes the environment of each parallel task.
bool read_array_task(PackedRecordReader& reader, JobRecord& record) {
    const std::size_t last_field =
        reader.is_son_of_grid_engine() ? task_queues_field : task_granted_resources_field;
    bool is_complete = false;
    reader.read_list([&](std::size_t index, char type) {
        if (index == task_number_field) {
            reader.stop_unless(type == 'w');
            record.task_number = reader.read_word();
        } else if (index == task_queues_field) {
            reader.stop_unless(type == 'l');
            read_queue_list(reader, record.queue_slots);
        } else if (index == task_granted_resources_field) {
            reader.stop_unless(type == 'l');
            read_granted_resources(reader, record.granted_resources);
        } else {
            return false;
        }
        if (index == last_field) {
            is_complete = !reader.is_stopped() && !record.queue_slots.empty();
            reader.stop_reading();
        }
        return true;
    });
    return is_complete;
}

std::optional<JobRecord> parse_record_in_format(std::string_view bytes, const RecordFormat& format) {
    PackedRecordReader reader(bytes, format.scheduler);
    reader.stop_unless(reader.read_word() == 0);
    reader.stop_unless(reader.read_word() == format.version);
    if (format.scheduler == open_cluster_scheduler_9_1) reader.read_string();  // the sender's credentials

    JobRecord record;
    std::uint32_t job_type = 0;
    bool is_complete = false;
    reader.read_element(format.job_field_types, [&](std::size_t index, char /*type*/) {
        if (index == job_number_field) {
            record.job_number = reader.read_word();
        } else if (index == job_name_field) {
            record.name = reader.read_string();
        } else if (index == job_owner_field) {
            record.owner = reader.read_string();
        } else if (index == job_type_field) {
            job_type = reader.read_word();
        } else if (index == job_requests_field && reader.is_son_of_grid_engine()) {
            read_request_list(reader, RequestScope::global, record.requests);
        } else if (index == job_requests_field) {
            read_request_sets(reader, record.requests);
        } else if (index == format.job_tasks_field) {
            is_complete = read_array_task(reader, record);
        } else {
            return false;
        }
        return true;
    });
    if (!is_complete) return std::nullopt;
    record.is_array = (job_type & array_type_mask) != 0;
    record.is_interactive = (job_type & interactive_type_mask) != 0;
    return record;
}

}  // namespace

std::optional<JobRecord> parse_job_record(std::string_view bytes) {
    for (const RecordFormat& format : record_formats) {
        if (auto record = parse_record_in_format(bytes, format)) return record;
    }
    return std::nullopt;
}

bool lacks_resource_names(std::string_view bytes, const std::string& owner,
                          const std::vector<std::string>& resource_names) {
    const auto has_string = [&](const std::string& value) {
        return bytes.find(value + '\0') != std::string_view::npos;
    };
    return has_string(owner) && std::ranges::none_of(resource_names, has_string);
}

}  // namespace gpualloc::grid_engine
