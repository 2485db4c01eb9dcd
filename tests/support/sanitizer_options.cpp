// Disables LeakSanitizer in the programs of a sanitizer build that run setgid or as hooks. They do not
// receive ASAN_OPTIONS, and cannot ptrace themselves as leak detection requires. The unit tests check for
// leaks.

// NOLINTNEXTLINE(bugprone-reserved-identifier): the name is defined by the ASan runtime
extern "C" __attribute__((visibility("default"))) const char* __asan_default_options() {
    return "detect_leaks=0";
}
