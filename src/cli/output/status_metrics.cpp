// Formats --status in Prometheus' text format, for node_exporter's textfile collector.
#include "gpualloc/cli/output/status_metrics.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>

#include "gpualloc/base/escaping.hpp"
#include "gpualloc/cli/output/gpu_rows.hpp"
#include "gpualloc/cli/output/owner_name.hpp"

namespace gpualloc::cli {
namespace {

std::string format_metric_label(std::string_view name, std::string_view value) {
    std::string label = std::string(name) + "=\"";
    for (const char character : text::escape_unprintable(value)) {
        if (character == '\\' || character == '"') label += '\\';
        label += character;
    }
    return label + '"';
}

/// Collects the samples of one metric, which the format requires to be contiguous under one header.
class Gauge {
public:
    Gauge(std::string_view name, std::string_view help) : name_(name), help_(help) {}

    template <class Value>
    void add_sample(std::string_view labels, const Value& value) {
        fmt::format_to(std::back_inserter(samples_), "gpualloc_{}{{{}}} {}\n", name_, labels, value);
    }

    /// Returns an empty string if there are no samples.
    [[nodiscard]] std::string format_samples() const {
        if (samples_.empty()) return "";
        return fmt::format("# HELP gpualloc_{0} {1}\n# TYPE gpualloc_{0} gauge\n{2}", name_, help_, samples_);
    }

private:
    std::string_view name_;
    std::string_view help_;
    std::string samples_;
};

class StatusMetrics {
public:
    void add_node(const alloc::NodeReport& report) {
        const std::string node_label = format_metric_label("node", report.name);
        verified_.add_sample(node_label, report.is_verified && report.problem.empty() ? 1 : 0);
        if (report.is_unreadable()) return;
        const std::vector<GpuRow> rows = make_gpu_rows(report);
        for (int state_index = 0; state_index < gpu_state_count; ++state_index) {
            const auto state = static_cast<GpuState>(state_index);
            gpu_count_.add_sample(node_label + "," + format_metric_label("state", get_gpu_state_name(state)),
                                  std::ranges::count(rows, state, &GpuRow::state));
        }
        waiter_count_.add_sample(node_label, report.ledger.waiters.size());
        const auto is_step = [](const Grant& grant) { return !grant.parent_id.empty(); };
        step_count_.add_sample(node_label, std::ranges::count_if(report.ledger.grants, is_step));
        for (const GpuRow& row : rows) {
            const std::string gpu_labels = fmt::format("{},gpu=\"{}\"", node_label, row.gpu_index);
            add_gpu(gpu_labels, row);
            add_grants(gpu_labels, row);
        }
    }

    [[nodiscard]] std::string format_gauges() const {
        std::string output;
        for (const Gauge* gauge :
             {&verified_, &gpu_count_, &waiter_count_, &step_count_, &gpu_info_, &granted_ratio_, &idle_,
              &stray_count_, &utilisation_, &memory_, &used_memory_, &grant_start_time_}) {
            output += gauge->format_samples();
        }
        return output;
    }

private:
    void add_gpu(const std::string& gpu_labels, const GpuRow& row) {
        const Gpu& gpu = *row.gpu;
        const std::string info_labels =
            fmt::format("{},{},{},{}", gpu_labels, format_metric_label("uuid", gpu.uuid),
                        format_metric_label("model", gpu.is_slice() ? gpu.mig_profile : gpu.model),
                        format_metric_label("state", get_gpu_state_name(row.state)));
        gpu_info_.add_sample(info_labels, 1);
        granted_ratio_.add_sample(gpu_labels, format_shares(row.granted_share));
        idle_.add_sample(gpu_labels, row.is_idle() ? 1 : 0);
        stray_count_.add_sample(gpu_labels, row.strays.size());
        if (const auto percent = gpu.status.utilisation_percent) {
            utilisation_.add_sample(gpu_labels, format_shares(std::int64_t{*percent} * shares_per_gpu / 100));
        }
        if (gpu.memory_mib > 0) memory_.add_sample(gpu_labels, gpu.memory_mib << 20);
        if (const auto used_mib = gpu.status.used_memory_mib)
            used_memory_.add_sample(gpu_labels, *used_mib << 20);
    }

    void add_grants(const std::string& gpu_labels, const GpuRow& row) {
        for (const Grant* grant : row.grants) {
            if (!grant->parent_id.empty()) continue;
            // Prometheus reserves the label "job". Percent-encoding keeps distinct ids distinct, which
            // escaping alone does not.
            const std::string grant_labels = fmt::format(
                "{},{},{}", gpu_labels, format_metric_label("grant", text::percent_encode(grant->id)),
                format_metric_label("user", get_owner_name(grant->uid)));
            grant_start_time_.add_sample(grant_labels, grant->start_time);
        }
    }

    Gauge verified_{"verified", "1 if the node's holders and driver were checked for this report."};
    Gauge gpu_count_{"gpus", "Number of GPUs and slices by state."};
    Gauge waiter_count_{"waiters", "Number of queued requests."};
    Gauge step_count_{"steps", "Number of running steps."};
    Gauge gpu_info_{"gpu_info", "Always 1; the labels give the GPU's UUID, model and state."};
    Gauge granted_ratio_{"gpu_granted_ratio", "Fraction of the GPU that is granted."};
    Gauge idle_{"gpu_idle", "1 if the GPU is granted and runs no compute process."};
    Gauge stray_count_{"gpu_stray_processes", "Number of compute processes on the GPU outside any grant."};
    Gauge utilisation_{"gpu_utilisation_ratio", "GPU utilisation reported by the driver."};
    Gauge memory_{"gpu_memory_bytes", "Total memory of the GPU."};
    Gauge used_memory_{"gpu_memory_used_bytes", "GPU memory in use."};
    Gauge grant_start_time_{"grant_start_time_seconds", "Start time of the grant, in seconds since 1970."};
};

}  // namespace

std::string format_status_metrics(const std::vector<alloc::NodeReport>& reports) {
    StatusMetrics metrics;
    for (const alloc::NodeReport& report : reports) metrics.add_node(report);
    return metrics.format_gauges();
}

}  // namespace gpualloc::cli
