/* This file checks that the header compiles as C. */
#include "dragonet/dragonet.h"

dragonet_status run_from_c(const char* path, const float* x, float* y) {
  dragonet_program* program = NULL;
  dragonet_session* session = NULL;
  dragonet_tensor input = {sizeof input};
  dragonet_tensor output = {sizeof output};
  dragonet_status status = dragonet_program_load(path, NULL, &program);
  if (status == DRAGONET_OK) status = dragonet_program_get_input(program, 0, 0, &input);
  if (status == DRAGONET_OK) status = dragonet_program_get_output(program, 0, 0, &output);
  if (status == DRAGONET_OK) status = dragonet_session_create(program, &session);
  dragonet_program_free(program);
  input.data = (void*)x;
  output.data = y;
  if (status == DRAGONET_OK) status = dragonet_session_run(session, 0, &input, 1, &output, 1, NULL);
  dragonet_session_free(session);
  return status;
}
