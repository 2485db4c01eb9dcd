// The result of applying a request to a ledger.
#pragma once

#include <optional>
#include <string>
#include <variant>

#include "gpualloc/core/gpu_selection.hpp"
#include "gpualloc/core/rejection.hpp"

namespace gpualloc {

struct Approval {
    std::string grant_id;
    std::optional<GpuSelection> selection;  ///< set if the grant was created for this request
};

struct Decision {
    std::variant<Approval, Rejection> outcome;
    /// A rejection can change the ledger too, for example by queueing the request.
    bool ledger_changed = false;

    [[nodiscard]] const Approval* get_approval() const { return std::get_if<Approval>(&outcome); }
    [[nodiscard]] const Rejection* get_rejection() const { return std::get_if<Rejection>(&outcome); }
};

}  // namespace gpualloc
