// Log lines wait here for Python, since taking the GIL under one of devbound's locks could deadlock.
#pragma once

#include "python.hpp"

// False if memory is short.
bool keep_log_across_forks();

// A `devbound_log_callback`.
void queue_log_line(void *user, int32_t level, const char *message) noexcept;

bool has_log_lines();

// The oldest line's level and bytes, or None.
Ref take_log_line();
