#pragma once

#include "format/container.h"
#include "format/schema.h"

namespace dragonet {

// A program in which every index, size and offset has been validated, except those inside a backend's own data.
struct ProgramFile {
  schema::Program program;
  std::vector<Bytes> constants;  // A backend must get each through constant_at or validate_slots, which fetch it.
  Bytes bytes;
};

Result<ProgramFile> read_program(const Bytes& bytes, bool verify_constants = true);
Result<Bytes> write_program(const schema::Program& program, std::vector<Bytes> constants);

// Rewords an error in a description that passed its checksum: either a newer compiler wrote it, or it is malformed.
Error bad_description(const Error& cause);

}  // namespace dragonet
