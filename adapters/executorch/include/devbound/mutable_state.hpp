// Several conversations on one loaded model, which docs/executorch.md describes. These are the functions behind the
// stock backend's MutableStateContextOwner, whose header is in ExecuTorch's source but not in its wheel. Either header
// serves.
#pragma once

#include <executorch/runtime/core/result.h>

#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace executorch::backends::cuda::detail {

// A context stands for one loaded model, and is never 0. Destroying it ends its sessions.
int mutable_state_create_context();
void mutable_state_destroy_context(int context);

// Methods that this thread loads between these two belong to the context.
void mutable_state_begin_load(int context);
void mutable_state_end_load();

// The buffers that the next two are about. Every buffer that a call writes is a session's own, named here or not.
void mutable_state_register_fqns(int context, const std::vector<std::string> &names);
int64_t mutable_state_bytes_per_session(int context);
runtime::Error mutable_state_validate_coverage(int context);

// Whether a method has been loaded in the context.
bool mutable_state_available(int context);

// A session starts with the state as it was at load. Its number is never negative, and never reused.
runtime::Result<int> mutable_state_create_session(int context);
void mutable_state_destroy_session(int context, int session);

// This thread's calls use that session from now on, or the methods' own state if it is -1.
void mutable_state_set_active(int context, int session);

}  // namespace executorch::backends::cuda::detail
#pragma GCC visibility pop
