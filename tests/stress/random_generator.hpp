// A seeded pseudo-random generator (SplitMix64). Every worker process creates one, so seeding must be cheap.
#pragma once

#include <cstdint>

namespace stress {

class RandomGenerator {
public:
    explicit RandomGenerator(std::uint64_t seed) : state_(seed) {}

    std::uint64_t draw_bits() {
        std::uint64_t bits = state_ += 0x9e3779b97f4a7c15;
        bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
        bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
        return bits ^ (bits >> 31);
    }

    /// Returns an integer from `min` to `max`, inclusive.
    int draw_between(int min, int max) { return min + static_cast<int>(draw_bits() % (max - min + 1)); }

    /// Returns true with probability 1 / `denominator`.
    bool draw_one_in(int denominator) { return draw_bits() % denominator == 0; }

private:
    std::uint64_t state_;
};

}  // namespace stress
