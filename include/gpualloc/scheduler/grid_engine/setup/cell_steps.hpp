// Setup steps that modify the cell through qconf. Each edits the configuration as it is when the step is
// applied or undone, so it preserves the changes that admins and other hosts have made since the plan.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gpualloc/scheduler/grid_engine/client_commands.hpp"
#include "gpualloc/scheduler/grid_engine/setup/cell_config.hpp"
#include "gpualloc/setup/setup_step.hpp"

namespace gpualloc::grid_engine {

/// Settings as one field of an undo record: NAME=value,NAME=value. A value may be empty.
struct RecordedSettings {
    Settings values;

    bool operator==(const RecordedSettings&) const = default;
};

void append_value(std::string& output, const RecordedSettings& settings);
bool parse_value(std::string_view token, RecordedSettings& settings);

/// How to run qconf. An undo record stores this, because execd may not be running at the time of the undo.
struct QconfLocation {
    std::string directory;
    RecordedSettings environment;
    std::optional<uid_t> admin_uid;

    static QconfLocation from_commands(const ClientCommands& commands);
    [[nodiscard]] ClientCommands to_commands() const;

    static constexpr auto undo_fields = [](auto& self, auto visit) {
        visit("qconf_directory", self.directory, "");
        visit("admin_uid", self.admin_uid, std::nullopt);
        visit("environment", self.environment, RecordedSettings{});
    };
};

struct AddComplexParameters {
    QconfLocation qconf;
    std::string name;

    static constexpr std::string_view record_type = "complex";
    static constexpr auto undo_fields = [](auto& self, auto visit) {
        visit("name", self.name, "");
        QconfLocation::undo_fields(self.qconf, visit);
    };
};

/// Adds an integer consumable that is debited per job. The undo keeps it while another host has it.
class AddComplexStep final : public setup::UndoableStep<AddComplexParameters> {
public:
    using UndoableStep::UndoableStep;

    [[nodiscard]] std::string describe() const override;
    void apply() const override;
    [[nodiscard]] std::string describe_undo() const override;
    void undo() const override;
};

struct ConfigureHostParameters {
    QconfLocation qconf;
    std::string host_name;
    Settings changes;           ///< an empty value removes the key
    RecordedSettings previous;  ///< the same keys
    /// Until execd has the previous settings, it runs files that the remaining undo steps remove.
    unsigned undo_wait_seconds = 0;

    static constexpr std::string_view record_type = "host_configuration";
    static constexpr auto undo_fields = [](auto& self, auto visit) {
        visit("host", self.host_name, "");
        visit("previous", self.previous, RecordedSettings{});
        visit("wait_seconds", self.undo_wait_seconds, 0U);
        QconfLocation::undo_fields(self.qconf, visit);
    };
};

/// Changes keys of the host's own configuration. Creates it if necessary, and deletes it if it becomes empty.
class ConfigureHostStep final : public setup::UndoableStep<ConfigureHostParameters> {
public:
    using UndoableStep::UndoableStep;

    [[nodiscard]] std::string describe() const override;
    void apply() const override;
    [[nodiscard]] std::string describe_undo() const override;
    void undo() const override;
};

/// Waits for the new load sensor's first report, which shows that execd has the host's new configuration.
class WaitForLoadReportStep final : public setup::SetupStep {
public:
    struct Parameters {
        QconfLocation qconf;
        std::string host_name;
        std::string resource_name;
        std::chrono::seconds timeout;
    };

    explicit WaitForLoadReportStep(Parameters parameters) : parameters_(std::move(parameters)) {}

    [[nodiscard]] std::string describe() const override;
    void apply() const override;

private:
    Parameters parameters_;
};

struct SetCapacityParameters {
    QconfLocation qconf;
    std::string host_name;
    std::string resource_name;
    std::string value;
    std::string previous_value;  ///< empty if the host has no capacity of the resource

    static constexpr std::string_view record_type = "capacity";
    static constexpr auto undo_fields = [](auto& self, auto visit) {
        visit("host", self.host_name, "");
        visit("resource", self.resource_name, "");
        visit("previous", self.previous_value, "");
        QconfLocation::undo_fields(self.qconf, visit);
    };
};

/// Sets one entry of the host's complex_values.
class SetCapacityStep final : public setup::UndoableStep<SetCapacityParameters> {
public:
    using UndoableStep::UndoableStep;

    [[nodiscard]] std::string describe() const override;
    void apply() const override;
    [[nodiscard]] std::string describe_undo() const override;
    void undo() const override;
};

/// Returns the parsers for the undo records of these steps.
std::vector<setup::UndoRecordParser> get_undo_record_parsers();

}  // namespace gpualloc::grid_engine
