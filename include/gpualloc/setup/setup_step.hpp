// The interface of one change that --setup makes to a host, and the undo record that is stored for it.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gpualloc/base/record_codec.hpp"

namespace gpualloc::setup {

class SetupStep {
public:
    virtual ~SetupStep() = default;

    /// Returns an imperative phrase for the plan. Lines after the first are details.
    [[nodiscard]] virtual std::string describe() const = 0;
    /// Returns what --check reports while the step is pending, or an empty string to report nothing.
    [[nodiscard]] virtual std::string problem_if_missing() const { return ""; }
    /// Throws on failure.
    virtual void apply() const = 0;

    /// Returns a one-line imperative phrase, or an empty string if there is nothing to undo.
    [[nodiscard]] virtual std::string describe_undo() const { return ""; }
    /// Must succeed whether apply() completed, failed or never ran, and when it is called again.
    virtual void undo() const {}
    /// Returns the line "TYPE name=value...\n", or an empty string if there is nothing to undo.
    [[nodiscard]] virtual std::string format_undo_record() const { return ""; }
};

using SetupSteps = std::vector<std::unique_ptr<const SetupStep>>;

/// The base of the steps that can be undone. `StepParameters` declares `record_type`, and `undo_fields`: the
/// field list (see record_codec.hpp) of the members that undo() and describe_undo() read. Both are a stored
/// format, because a later version of gpualloc reads the undo script.
template <class StepParameters>
class UndoableStep : public SetupStep {
public:
    using Parameters = StepParameters;

    explicit UndoableStep(Parameters parameters) : parameters_(std::move(parameters)) {}

    [[nodiscard]] std::string format_undo_record() const final {
        std::string line(Parameters::record_type);
        record::append_fields(line, parameters_, Parameters::undo_fields);
        return line;
    }

protected:
    Parameters parameters_;
};

template <class Step>
void add_step(SetupSteps& steps, typename Step::Parameters parameters) {
    steps.push_back(std::make_unique<Step>(std::move(parameters)));
}

/// Restores a step from its undo record. The result supports only undo() and describe_undo().
struct UndoRecordParser {
    std::string_view record_type;
    /// Appends the step to `steps`. Throws ParseError.
    void (*parse)(std::string_view fields, SetupSteps& steps);
};

template <class Step>
UndoRecordParser make_undo_record_parser() {
    using Parameters = typename Step::Parameters;
    return {Parameters::record_type, [](std::string_view fields, SetupSteps& steps) {
                Parameters parameters{};
                record::parse_fields(fields, parameters, Parameters::undo_fields);
                add_step<Step>(steps, std::move(parameters));
            }};
}

}  // namespace gpualloc::setup
