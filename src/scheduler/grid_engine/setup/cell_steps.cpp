// Setup steps that modify the cell through qconf.
#include "gpualloc/scheduler/grid_engine/setup/cell_steps.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <thread>

#include "gpualloc/base/error.hpp"
#include "gpualloc/base/escaping.hpp"
#include "gpualloc/base/log.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/scheduler/grid_engine/capacity.hpp"
#include "gpualloc/scheduler/grid_engine/setup/qconf.hpp"
#include "gpualloc/scheduler/grid_engine/setup/wrapper_trial.hpp"

namespace gpualloc::grid_engine {
namespace {

constexpr std::chrono::milliseconds load_report_poll_interval{500};

/// Calls `function`, and only logs it if qconf fails. A failed trust check still throws.
void ignore_qconf_failure(const std::function<void()>& function) {
    try {
        function();
    } catch (const Error& error) {
        if (error.get_code() != ErrorCode::temporarily_unavailable) throw;
        log::debug(error.what());
    }
}

std::string format_complex_row(const std::string& name) {
    return fmt::format("{0} {0} INT <= YES JOB 0 0", name);
}

std::string read_other_complexes(const ClientCommands& commands, const std::string& name) {
    return remove_entries(query_qconf(commands, {"qconf", "-sc"}), name);
}

bool has_host_configuration(const ClientCommands& commands, const std::string& host_name) {
    const std::string host_names = query_qconf(commands, {"qconf", "-sconfl"}, {"no config"}).value_or("");
    return std::ranges::count(text::split(host_names, "\n"), host_name) > 0;
}

void edit_host_configuration(const ClientCommands& commands, const std::string& host_name,
                             const Settings& changes) {
    const bool has_configuration = has_host_configuration(commands, host_name);
    const std::string configuration = edit_settings(
        has_configuration ? query_qconf(commands, {"qconf", "-sconf", host_name}) : "", changes);
    if (!parse_objects(configuration).empty()) {
        load_file_with_qconf(commands, has_configuration ? "-Mconf" : "-Aconf", host_name, configuration);
    } else if (has_configuration) {
        modify_with_qconf(commands, {"qconf", "-dconf", host_name});
    }
    // execd detects a new or deleted host configuration only when the global one gets a new version.
    load_file_with_qconf(commands, "-Mconf", "global", query_qconf(commands, {"qconf", "-sconf", "global"}));
}

bool has_load_value(const ClientCommands& commands, const std::string& host_name,
                    const std::string& resource_name) {
    Settings host;
    ignore_qconf_failure([&] { host = parse_object(query_qconf(commands, {"qconf", "-se", host_name})); });
    return parse_assignments(get_setting(host, "load_values")).contains(resource_name);
}

}  // namespace

void append_value(std::string& output, const RecordedSettings& settings) {
    std::string_view separator;
    for (const auto& [name, value] : settings.values) {
        output += std::exchange(separator, ",");
        for (const char character : text::percent_encode(fmt::format("{}={}", name, value)))
            output += character == ',' ? std::string("%2C") : std::string(1, character);
    }
}

bool parse_value(std::string_view token, RecordedSettings& settings) {
    for (const std::string_view encoded_entry : text::split(token, ",")) {
        const auto entry = text::percent_decode(encoded_entry);
        const std::size_t separator_offset = entry ? entry->find('=') : std::string::npos;
        if (separator_offset == std::string::npos) return false;
        settings.values[entry->substr(0, separator_offset)] = entry->substr(separator_offset + 1);
    }
    return true;
}

QconfLocation QconfLocation::from_commands(const ClientCommands& commands) {
    QconfLocation location{.directory = commands.directory, .admin_uid = commands.admin_uid};
    for (std::string_view variable : commands.environment) {
        const std::string name(text::consume_until(variable, '='));
        location.environment.values[name] = variable;
    }
    return location;
}

ClientCommands QconfLocation::to_commands() const {
    ClientCommands commands{.directory = directory, .admin_uid = admin_uid};
    for (const auto& [name, value] : environment.values)
        commands.environment.push_back(fmt::format("{}={}", name, value));
    return commands;
}

std::string AddComplexStep::describe() const {
    return "add to the whole cell the complex " + format_complex_row(parameters_.name);
}

void AddComplexStep::apply() const {
    const ClientCommands commands = parameters_.qconf.to_commands();
    // --setup on another host may have added the complex since the plan was made.
    const std::string other_rows = read_other_complexes(commands, parameters_.name);
    load_file_with_qconf(commands, "-Mc", "complexes",
                         other_rows + format_complex_row(parameters_.name) + "\n");
}

std::string AddComplexStep::describe_undo() const {
    return fmt::format("remove the complex {} from the cell, unless another host has it", parameters_.name);
}

void AddComplexStep::undo() const {
    const ClientCommands commands = parameters_.qconf.to_commands();
    const std::string other_rows = read_other_complexes(commands, parameters_.name);
    // The qmaster rejects the removal of a complex that is in use.
    ignore_qconf_failure([&] { load_file_with_qconf(commands, "-Mc", "complexes", other_rows); });
}

std::string ConfigureHostStep::describe() const {
    std::string description = fmt::format("in the configuration of {}, set", parameters_.host_name);
    for (const auto& [key, value] : parameters_.changes)
        description += fmt::format("\n{:13}{}", key, value.empty() ? "as in the global one" : value);
    return description + "\nand save the global one unchanged, so that execd notices";
}

void ConfigureHostStep::apply() const {
    if (const std::string wrapper = get_setting(parameters_.changes, "shepherd_cmd"); !wrapper.empty()) {
        if (const auto error = find_wrapper_start_error(wrapper)) throw Error(ErrorCode::config, *error);
    }
    edit_host_configuration(parameters_.qconf.to_commands(), parameters_.host_name, parameters_.changes);
}

std::string ConfigureHostStep::describe_undo() const {
    std::vector<std::string> keys;
    for (const auto& setting : parameters_.previous.values) keys.push_back(setting.first);
    return fmt::format("in the configuration of {}, restore {}; then wait {} s until execd has the change",
                       parameters_.host_name, text::join(keys, ", "), parameters_.undo_wait_seconds);
}

void ConfigureHostStep::undo() const {
    edit_host_configuration(parameters_.qconf.to_commands(), parameters_.host_name,
                            parameters_.previous.values);
    std::this_thread::sleep_for(std::chrono::seconds(parameters_.undo_wait_seconds));
}

std::string WaitForLoadReportStep::describe() const {
    return fmt::format("wait until execd has that configuration, up to {} s", parameters_.timeout.count());
}

void WaitForLoadReportStep::apply() const {
    const ClientCommands commands = parameters_.qconf.to_commands();
    const auto deadline = std::chrono::steady_clock::now() + parameters_.timeout;
    while (!has_load_value(commands, parameters_.host_name, parameters_.resource_name)) {
        if (std::chrono::steady_clock::now() >= deadline)
            throw Error(ErrorCode::state, "the load sensor has not reported; see execd's messages file");
        std::this_thread::sleep_for(load_report_poll_interval);
    }
}

std::string SetCapacityStep::describe() const {
    const auto& [qconf, host_name, resource_name, value, previous_value] = parameters_;
    return fmt::format("give {} the capacity {}={}{}", host_name, resource_name, value,
                       previous_value.empty() ? "" : " instead of " + previous_value);
}

void SetCapacityStep::apply() const {
    const auto& [qconf, host_name, resource_name, value, previous_value] = parameters_;
    modify_with_qconf(qconf.to_commands(), make_capacity_command(resource_name, value, host_name));
}

std::string SetCapacityStep::describe_undo() const {
    const auto& [qconf, host_name, resource_name, value, previous_value] = parameters_;
    if (previous_value.empty())
        return fmt::format("remove the capacity of {} from {}", resource_name, host_name);
    return fmt::format("restore the capacity {}={} of {}", resource_name, previous_value, host_name);
}

void SetCapacityStep::undo() const {
    const auto restore_capacity = [&] {
        modify_with_qconf(parameters_.qconf.to_commands(),
                          make_capacity_command(parameters_.resource_name, parameters_.previous_value,
                                                parameters_.host_name));
    };
    if (parameters_.previous_value.empty()) {
        // qconf fails if the entry has already been deleted.
        ignore_qconf_failure(restore_capacity);
    } else {
        restore_capacity();
    }
}

std::vector<setup::UndoRecordParser> get_undo_record_parsers() {
    return {setup::make_undo_record_parser<AddComplexStep>(),
            setup::make_undo_record_parser<ConfigureHostStep>(),
            setup::make_undo_record_parser<SetCapacityStep>()};
}

}  // namespace gpualloc::grid_engine
