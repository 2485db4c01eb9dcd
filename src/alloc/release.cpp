// Ends grants on request.
#include "gpualloc/alloc/release.hpp"

#include <algorithm>
#include <ctime>
#include <iterator>
#include <map>

#include <fmt/format.h>

#include "gpualloc/alloc/ledger_transaction.hpp"
#include "gpualloc/alloc/request_builder.hpp"
#include "gpualloc/alloc/surviving_processes.hpp"
#include "gpualloc/base/error.hpp"
#include "gpualloc/base/log.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/core/grant_tree.hpp"
#include "gpualloc/core/marker_sequence.hpp"
#include "gpualloc/os/stdout_reader.hpp"

namespace gpualloc::alloc {

namespace {

/// One call of gpufree.
class GrantReleaser {
public:
    GrantReleaser(NodeContext& context, const ReleaseOptions& options)
        : processes_(context.get_processes()),
          options_(options),
          transaction_(context),
          caller_context_(identify_caller(context, options.pid)) {}

    void run() {
        find_calling_shell();
        // A command that is a zombie must not keep its grant.
        if (!options_.name.empty()) transaction_.verify_start_times();
        const auto modify = [&](Ledger& ledger) {
            warnings_.clear();
            new_markers_.clear();
            const std::vector<std::string> ids = select_grants(ledger);
            if (ids.empty()) log::debug("there is no grant to release");
            release_selected_grants(ledger, ids);
            return !ids.empty();
        };
        transaction_.update(modify, [&](const Ledger&) {
            for (const auto& [pid, marker] : new_markers_) processes_.write_marker(pid, marker);
        });
        for (const std::string& warning : warnings_) log::warn(warning);
    }

private:
    /// Finds the shell that ran gpufree. That is this process if the shell ran it with exec as its last
    /// command.
    void find_calling_shell() {
        const os::Ancestry& ancestry = caller_context_.ancestry;
        const auto is_requester = [&](std::size_t index) {
            return index < ancestry.size() &&
                   !find_grants_by_requester(transaction_.get_ledger(), caller_context_.caller,
                                             ancestry[index].id, false)
                        .empty();
        };
        std::optional<std::size_t> index = options_.pid || is_requester(0) ? 0 : 1;
        if (index == 1 && !is_requester(1)) index = os::find_invoking_ancestor(ancestry);
        if (!index) return;
        shell_ = ancestry[*index];
        if (*index > 0) thread_id_ = find_parent_thread(processes_, shell_, ancestry[*index - 1].id.pid);
    }

    [[nodiscard]] bool is_job_script() const {
        return caller_context_.job && shell_.parent_pid == caller_context_.job->controller.pid;
    }

    std::vector<std::string> select_grants(const Ledger& ledger) {
        if (!options_.name.empty()) return select_named_grants(ledger);
        std::vector<std::string> ids =
            find_grants_by_requester(ledger, caller_context_.caller, shell_.id, is_job_script());
        if (!thread_id_) return ids;

        // Another thread may be about to start a program on its GPUs, unless it has exited.
        const std::vector<int> running_threads =
            shell_.thread_count > 1 ? processes_.list_threads(shell_.id.pid) : std::vector<int>();
        const auto is_other_thread = [&](const Holder& holder) {
            return holder.process == shell_.id && holder.thread_id != *thread_id_ &&
                   (holder.thread_id == 0 || std::ranges::count(running_threads, holder.thread_id) > 0);
        };
        const auto skipped_count = std::erase_if(ids, [&](const std::string& id) {
            return std::ranges::any_of(ledger.find_grant(id)->holders, is_other_thread);
        });
        if (ids.empty() && skipped_count > 0) {
            warnings_.push_back(
                fmt::format("released nothing: other threads of process {0} requested its GPUs; "
                            "use gpufree --job NAME or gpufree --pid {0}",
                            shell_.id.pid));
        }
        return ids;
    }

    [[nodiscard]] std::vector<std::string> select_named_grants(const Ledger& ledger) const {
        NamedGrants matches = find_grants_by_name(ledger, processes_.get_own_uid(), options_.name);
        if (!matches.denied_grant || !matches.releasable_ids.empty())
            return std::move(matches.releasable_ids);
        throw Error(ErrorCode::permission_denied,
                    matches.denied_grant->kind == GrantKind::hook
                        ? fmt::format("{} got its GPUs from a hook; they are released when the job ends",
                                      options_.name)
                        : fmt::format("{} is not yours; its owner or root can free it", options_.name));
    }

    /// Returns true for a requester, and for a process that is part of this call, such as the controller of
    /// the calling job script. A command or a hook's job cannot release itself while it runs.
    [[nodiscard]] bool should_detach(const Holder& holder, const Grant& grant) const {
        if (holder.is_requester) return true;
        return holder.process != grant.request_process && grant.kind != GrantKind::hook &&
               std::ranges::count(caller_context_.caller.ancestry, holder.process) > 0;
    }

    [[nodiscard]] std::vector<Holder> find_remaining_holders(const Grant& grant, const Ledger& ledger) const {
        std::vector<Holder> holders = grant.holders;
        // The job's grant may have been created by any process of the job.
        if (grant.kind == GrantKind::job && is_job_script() && !grant.is_held_by(shell_.id)) {
            holders.push_back({.process = shell_.id, .is_requester = true});
        }
        std::vector<Holder> remaining;
        for (const Holder& holder : holders) {
            // A requester that is dead and was not reaped has survivors that cannot be determined.
            const bool detaches = should_detach(holder, grant) &&
                                  processes_.get_process_state(holder.process) != os::ProcessState::dead;
            const std::vector<Holder> replacements =
                detaches ? find_running_descendants(holder, grant, ledger, processes_, caller_context_.caller,
                                                    caller_context_.own_process)
                         : std::vector{holder};
            std::ranges::copy_if(replacements, std::back_inserter(remaining), [&](const Holder& replacement) {
                return std::ranges::count(remaining, replacement.process, &Holder::process) == 0;
            });
        }
        return remaining;
    }

    void release_selected_grants(Ledger& ledger, const std::vector<std::string>& ids) {
        std::vector<std::string> ended_ids;
        std::vector<std::pair<ProcessId, std::string>> detached_requesters;  // with the parent of their grant
        for (const std::string& id : ids) {
            Grant& grant = *ledger.find_grant(id);
            for (const Holder& holder : grant.holders) {
                if (holder.is_requester && holder.search_keys.markers != MarkerRange{})
                    detached_requesters.emplace_back(holder.process, grant.parent_id);
            }
            std::vector<Holder> remaining =
                options_.force ? std::vector<Holder>() : find_remaining_holders(grant, ledger);
            if (remaining.empty()) {
                ended_ids.push_back(id);
                continue;
            }
            grant.holders = std::move(remaining);
            warnings_.push_back(describe_kept_grant(grant));
        }
        ledger.end_grants(ended_ids, EndReason::freed, std::time(nullptr));

        for (const auto& [requester, parent_id] : detached_requesters) {
            if (processes_.get_process_state(requester) == os::ProcessState::dead) continue;
            const ProcessMarker marker = advance_marker(ledger, requester);
            new_markers_[requester.pid] = marker != no_marker ? marker : get_parent_marker(ledger, parent_id);
        }
    }

    /// A requester that releases its last step is part of the parent grant again.
    static ProcessMarker get_parent_marker(const Ledger& ledger, const std::string& parent_id) {
        const Grant* parent = ledger.find_grant(parent_id);
        return parent && !parent->holders.empty() ? parent->holders.front().search_keys.markers.last
                                                  : no_marker;
    }

    [[nodiscard]] std::string describe_kept_grant(const Grant& grant) const {
        const int pid = grant.holders.front().process.pid;
        const auto process = processes_.read_process(pid);
        const std::size_t other_count = grant.holders.size() - 1;
        return fmt::format(
            "{} keeps GPU {} until PID {}{}{} has exited; root can end it now with gpufree --force --job {}",
            grant.id, text::format_ranges(grant.gpus), pid, process ? " (" + process->name + ")" : "",
            other_count > 0 ? fmt::format(", with {} more,", other_count) : "", grant.id);
    }

    const os::ProcessSource& processes_;
    const ReleaseOptions& options_;
    LedgerTransaction transaction_;
    CallerContext caller_context_;
    os::ProcessInfo shell_;
    std::optional<int> thread_id_;  ///< the shell's calling thread; nullopt selects the grants of all threads
    std::map<int, ProcessMarker> new_markers_;
    std::vector<std::string> warnings_;
};

}  // namespace

void release_grants(NodeContext& context, const ReleaseOptions& options) {
    if (options.force && !context.get_state().is_caller_admin()) {
        throw Error(ErrorCode::permission_denied,
                    "only root can use --force; end the grant's programs instead");
    }
    GrantReleaser(context, options).run();
}

void release_job_grants(NodeContext& context, ProcessId controller, std::optional<int> exit_status) {
    const auto is_other_live_holder = [&](const Holder& holder) {
        return holder.process != controller &&
               context.get_processes().get_process_state(holder.process) != os::ProcessState::dead;
    };
    LedgerTransaction(context).update([&](Ledger& ledger) {
        std::vector<std::string> ids;
        for (Grant& grant : ledger.grants) {
            if (!grant.is_held_by(controller) || std::ranges::any_of(grant.holders, is_other_live_holder))
                continue;
            grant.exit_status = exit_status;
            ids.push_back(grant.id);
        }
        ledger.end_grants(ids, EndReason::epilog, std::time(nullptr));
        return !ids.empty();
    });
}

}  // namespace gpualloc::alloc
