// The part of a cell's configuration that concerns one execution host, and parsers for qconf's output.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gpualloc/scheduler/grid_engine/complexes.hpp"

namespace gpualloc::grid_engine {

using Settings = std::map<std::string, std::string>;

struct CellConfig {
    std::string host_name;  ///< as Grid Engine knows it
    Settings global;
    Settings local;        ///< the host's own configuration, whose settings override the global ones
    Settings capacities;   ///< the host's complex_values
    Settings load_values;  ///< the host's last load report
    std::vector<Complex> complexes;
    std::vector<Settings> queues;  ///< the queue instances on the host

    /// Returns the value that execd uses, or an empty string for none.
    [[nodiscard]] std::string get_effective_setting(const std::string& key) const;
    /// Looks up a full name or a shortcut. Returns null if there is no such complex.
    [[nodiscard]] const Complex* find_complex(std::string_view name) const;
    /// Returns the count in complex_values, without the ids of an RSMAP.
    [[nodiscard]] std::optional<double> get_capacity(const std::string& resource_name) const;
    /// Returns the number of slots that jobs can use on the host at the same time.
    [[nodiscard]] long count_slots() const;
    /// Returns load_report_time, clamped to the range from one second to one day.
    [[nodiscard]] std::chrono::seconds get_load_report_interval() const;
};

/// Returns an empty string if `key` is absent or its value is "none".
std::string get_setting(const Settings& settings, const std::string& key);

// These functions take the output of qconf under SGE_SINGLE_LINE.

/// Parses lines of "key value". A repeated key starts the next object.
std::vector<Settings> parse_objects(std::string_view output);
/// Returns the first object, which is empty if there is none.
Settings parse_object(std::string_view output);
/// Parses "gpu=4,slots=16".
Settings parse_assignments(std::string_view list);
/// Returns `output` without the lines whose first token is `key`.
std::string remove_entries(std::string_view output, std::string_view key);
/// Returns the configuration `output` with `changes` applied. An empty value removes the key.
std::string edit_settings(std::string_view output, const Settings& changes);

}  // namespace gpualloc::grid_engine
