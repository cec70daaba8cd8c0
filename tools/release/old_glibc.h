// The release includes this file before each source. It supplies what Linux has, and glibc 2.17 does not yet name.
#pragma once

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

#ifndef MFD_CLOEXEC
#define MFD_CLOEXEC 1U
static inline int memfd_create(const char* name, unsigned flags) {
  return static_cast<int>(syscall(__NR_memfd_create, name, flags));
}
#endif
