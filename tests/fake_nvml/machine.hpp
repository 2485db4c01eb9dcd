// The devices that the fake NVML library reports. Each nvmlInit reads them from the file `machine` in the
// library's directory, which support/fake_driver.py writes. If that directory also has a file `calls`, the
// name of each NVML function called is appended to it.
#pragma once

// Return codes in the `machine` file that make a call hang or crash. NVML's own codes are not negative.
constexpr int hang_code = -1;
constexpr int crash_code = -2;

struct NumberList {
    unsigned size;
    unsigned items[64];
};

/// A card, or a MIG slice of the nearest preceding card in Machine::devices.
struct Device {
    int is_slice;
    int handle_code;  ///< returned by the handle lookup functions
    int query_code;   ///< returned by every query on this device
    unsigned domain, bus, minor_number, gpu_instance, compute_instance;
    unsigned total_mib, used_mib, utilisation, compute_mode, remap_pending, remap_failed, persistence, mig;
    int process_list_code, fabric_status;
    unsigned recovery_action, fabric_state;
    unsigned open_ms;      ///< added to the latency of the handle lookup
    char device_file[64];  ///< the device is hidden if opening this file fails with EPERM
    char uuid[96];
    char name[96];
    NumberList pids;
    NumberList mps_client_pids;
    NumberList nvlinks;  ///< the remote card_index of each link; a value that matches no card is an NVSwitch
    NumberList ancestors;  ///< NVML's common-ancestor level with each card, by card_index

    bool is_hidden;
    unsigned card_index;  ///< for a slice, the index of its card
};

struct Machine {
    int init_code;      ///< returned by nvmlInit
    int prints_output;  ///< nonzero: every call writes a warning to stdout and stderr
    unsigned driver_version;
    /// Added to nvmlInit, for one process at a time, as without persistence mode.
    unsigned start_ms;
    int opens_serially;  ///< nonzero: the handle lookups of a process do not overlap
    unsigned device_count;
    Device devices[400];
};

extern Machine machine;

/// Loads `machine`. Returns false if the file is missing or its first line is invalid.
bool read_machine_file();

/// Sleeps for Machine::start_ms while no other process does.
void start_driver();
/// Sleeps for the latency of the first handle lookup of `card`.
void open_card(const Device& card);

/// Logs a call of `function` and sleeps for its latency, then returns `code`, or hangs for hang_code, or
/// crashes for crash_code.
int finish_call(const char* function, int code);
