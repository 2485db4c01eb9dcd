// Diagnostics on stderr and in syslog.
#include "gpualloc/base/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/sinks/syslog_sink.h>

#include "gpualloc/base/escaping.hpp"

namespace gpualloc::log {
namespace {

bool verbose_enabled = false;
bool syslog_enabled = false;

// The loggers are constructed on first use, because most calls log nothing.

spdlog::logger& get_stderr_logger() {
    static spdlog::logger logger = [] {
        spdlog::logger new_logger("gpualloc", std::make_shared<spdlog::sinks::stderr_sink_st>());
        new_logger.set_pattern("%n: %v", spdlog::pattern_time_type::utc);
        new_logger.set_level(spdlog::level::debug);
        return new_logger;
    }();
    return logger;
}

spdlog::logger& get_syslog_logger() {
    static spdlog::logger logger(
        "gpualloc", std::make_shared<spdlog::sinks::syslog_sink_st>("gpualloc", LOG_PID, LOG_DAEMON, false));
    return logger;
}

void write_log(spdlog::level::level_enum level, std::string_view message) {
    if (verbose_enabled || level >= spdlog::level::warn) {
        get_stderr_logger().log(level, text::escape_unprintable(message));
    }
    if (syslog_enabled && level >= spdlog::level::info) {
        get_syslog_logger().log(level, text::escape_unprintable(message));
    }
}

}  // namespace

void enable_verbose() {
    verbose_enabled = true;
}

void enable_syslog() {
    syslog_enabled = true;
}

bool is_verbose() {
    return verbose_enabled;
}

void debug(std::string_view message) {
    write_log(spdlog::level::debug, message);
}

void info(std::string_view message) {
    write_log(spdlog::level::info, message);
}

void warn(std::string_view message) {
    write_log(spdlog::level::warn, message);
}

void error(std::string_view message) {
    write_log(spdlog::level::err, message);
}

}  // namespace gpualloc::log
