#pragma once

#include "format/container.h"
#include "format/schema.h"

namespace dragonet {

// A program whose every index, size and offset has been checked, bar those inside a backend's own data.
struct ProgramFile {
  schema::Program program;
  std::vector<Bytes> constants;  // A backend gets each through constant_at or validate_slots, which fetch it.
  Bytes bytes;
};

Result<ProgramFile> read_program(const Bytes& bytes, bool verify_constants = true);
Result<Bytes> write_program(const schema::Program& program, std::vector<Bytes> constants);

// Rewords a fault in a description that passed its checksum: either a newer compiler wrote it, or none did.
Error bad_description(const Error& cause);

}  // namespace dragonet
