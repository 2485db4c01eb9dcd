// The entry point of the unit tests. With Catch2 version 2, this file also compiles Catch2's implementation.
#define CATCH_CONFIG_RUNNER
#include "catch.hpp"

int main(int argc, char** argv) {
    return Catch::Session().run(argc, argv);
}
