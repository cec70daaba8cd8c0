/* Dragonet's runtime: loads a .dgn file and runs it. Link with libdragonet.so.
 *
 * Handles are opaque. Every struct starts with its own size, which the caller sets, so that later versions can add
 * fields: `dragonet_load_options options = {sizeof options};`. A zeroed field means its default.
 * A function that returns a dragonet_status explains a failure through dragonet_last_error.
 * Threads may share a program. Calls on one session take turns: each waits for the one before it.
 */
#ifndef DRAGONET_DRAGONET_H_
#define DRAGONET_DRAGONET_H_

#include <stddef.h>
#include <stdint.h>

#define DRAGONET_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using, readability-identifier-naming): this is C. */

typedef int32_t dragonet_status;
enum {
  DRAGONET_OK = 0,
  DRAGONET_INVALID_ARGUMENT = 1,
  DRAGONET_INVALID_FILE = 2,
  DRAGONET_UNSUPPORTED = 3,
  DRAGONET_UNAVAILABLE = 4,    /* A library or device is missing here. */
  DRAGONET_BACKEND_FAILED = 5, /* Qualcomm's library failed. */
  DRAGONET_OUT_OF_MEMORY = 6,
  DRAGONET_IO_ERROR = 7,
  DRAGONET_INTERNAL_ERROR = 8
};

typedef int32_t dragonet_dtype;
enum {
  DRAGONET_FLOAT32 = 0,
  DRAGONET_FLOAT16 = 1,
  DRAGONET_BFLOAT16 = 2,
  DRAGONET_FLOAT64 = 3,
  DRAGONET_BOOL = 4,
  DRAGONET_INT8 = 5,
  DRAGONET_UINT8 = 6,
  DRAGONET_INT16 = 7,
  DRAGONET_INT32 = 8,
  DRAGONET_INT64 = 9,
  DRAGONET_UINT16 = 10
};

/* Sets how fast the NPU's clocks run. The default is BURST. The request is withdrawn after 0.3 s without a run. */
typedef int32_t dragonet_performance;
enum {
  DRAGONET_PERFORMANCE_DEFAULT = 0,
  DRAGONET_PERFORMANCE_BURST = 1,
  DRAGONET_PERFORMANCE_SUSTAINED = 2,
  DRAGONET_PERFORMANCE_BALANCED = 3,
  DRAGONET_PERFORMANCE_POWER_SAVER = 4,
  DRAGONET_PERFORMANCE_HIGH_PERFORMANCE = 5,
  DRAGONET_PERFORMANCE_LOW_BALANCED = 6,
  DRAGONET_PERFORMANCE_HIGH_POWER_SAVER = 7,
  DRAGONET_PERFORMANCE_LOW_POWER_SAVER = 8,
  DRAGONET_PERFORMANCE_EXTREME_POWER_SAVER = 9,
  DRAGONET_PERFORMANCE_NO_VOTE = 10 /* Leaves the clocks to the system. */
};

/* Sets a run's priority relative to other users of the same accelerator. */
typedef int32_t dragonet_priority;
enum {
  DRAGONET_PRIORITY_DEFAULT = 0,
  DRAGONET_PRIORITY_LOW = 1,
  DRAGONET_PRIORITY_NORMAL = 2,
  DRAGONET_PRIORITY_NORMAL_HIGH = 3,
  DRAGONET_PRIORITY_HIGH = 4
};

/* Sets how much of Qualcomm's log goes to standard error. OFF at load also silences the message about a fallback. */
typedef int32_t dragonet_log_level;
enum {
  DRAGONET_LOG_DEFAULT = 0,
  DRAGONET_LOG_OFF = 1,
  DRAGONET_LOG_ERROR = 2,
  DRAGONET_LOG_WARNING = 3,
  DRAGONET_LOG_INFO = 4,
  DRAGONET_LOG_VERBOSE = 5
};

typedef int32_t dragonet_profiling;
enum {
  DRAGONET_PROFILING_DEFAULT = 0,
  DRAGONET_PROFILING_OFF = 1,
  DRAGONET_PROFILING_BASIC = 2,   /* Times each CPU step, and each accelerator partition as a whole. */
  DRAGONET_PROFILING_DETAILED = 3 /* Also times each of an accelerator's operators. */
};

/* Sets when loading checks an accelerator's variant against test inputs and results that are stored in the file. A
 * variant is the model as compiled for one target. A variant that fails is skipped. */
typedef int32_t dragonet_self_test;
enum {
  DRAGONET_SELF_TEST_ONCE = 0, /* Once per file, device, driver and QNN version. Never on the emulator. */
  DRAGONET_SELF_TEST_ALWAYS = 1,
  DRAGONET_SELF_TEST_NEVER = 2
};

#define DRAGONET_MAX_RANK 8

typedef struct dragonet_program dragonet_program;
typedef struct dragonet_session dragonet_session;
typedef struct dragonet_buffer dragonet_buffer;

/* Describes a tensor in the caller's memory. */
typedef struct dragonet_tensor {
  size_t struct_size;
  dragonet_dtype dtype;
  int32_t rank;
  int64_t shape[DRAGONET_MAX_RANK];
  void* data;             /* The caller's memory. An input's is never written. */
  size_t bytes;           /* The size of `data`. It is ignored for an input with strides. */
  const int64_t* strides; /* Only an input may have strides, in elements. NULL means dense and row-major. */
  const char* name;       /* The functions that describe a tensor set this. It is never read. */
} dragonet_tensor;

/* Options for one run. A field that is left at its default takes the choice that was made at load. */
typedef struct dragonet_run_options {
  size_t struct_size;
  dragonet_performance performance;
  int32_t unused;
  dragonet_priority priority;
  dragonet_log_level log_level;
  dragonet_profiling profiling;
  int32_t unused_too;
  /* If this is set, a run calls it for the memory of each output whose `data` is NULL, once the output's shape and
   * `bytes` are known. So you need not guess the size of an output whose shape varies. */
  void* (*allocate)(void* state, size_t index, const dragonet_tensor* output);
  void* allocate_state;
} dragonet_run_options;

/* Names a library of custom operators for QNN. */
typedef struct dragonet_op_package {
  size_t struct_size;
  const char* path;
  const char* provider;  /* The name of the function that returns the package's interface. */
  const char* processor; /* "CPU", "HTP" or "GPU". NULL lets the NPU's library decide. */
} dragonet_op_package;

typedef struct dragonet_load_options {
  size_t struct_size;
  const char* target;   /* NULL takes the first variant that this hardware runs, else the first that it emulates. */
  const char* qnn_path; /* libQnnHtp.so, its folder, or an SDK. NULL tries QNN_SDK_ROOT, then the system's loader. */
  int32_t threads;      /* 0 uses every performance core that the process may run on. */
  int32_t skip_weight_checksum;
  const char* const* kernel_libraries; /* Paths of libraries that define dragonet_library_kernel. */
  size_t kernel_library_count;
  const dragonet_run_options* run_options; /* The defaults for every run. */
  /* The folder for code that is prepared on the device, the self-test's verdict and the count of crashes. NULL means
   * dragonet/ in $XDG_CACHE_HOME or ~/.cache, which an Android app lacks. With "" nothing is kept. */
  const char* cache_dir;
  const dragonet_op_package* op_packages;
  size_t op_package_count;
  int64_t online_prepare;  /* Nonzero compiles for the NPU on the device, even if the file's code fits. */
  const char* backend;     /* "npu" (or "htp"), "gpu" or "cpu" loads only that backend's variants. NULL allows any. */
  int64_t max_memory;      /* The bytes for the program and its sessions together. 0 is the machine's memory. */
  int64_t max_loop_rounds; /* The most loop iterations and branches in one run. 0 means a million. */
  dragonet_self_test self_test;
  int32_t unused;
} dragonet_load_options;

/* Describes one step of a run. Its strings are valid until the next call of dragonet_session_get_profile. */
typedef struct dragonet_profile_event {
  size_t struct_size;
  const char* op;
  const char* module; /* The name of the PyTorch module. */
  const char* backend;
  double start_seconds;
  double seconds;
} dragonet_profile_event;

/* Describes a program. Its strings, like all that a program returns, are valid as long as the program is. */
typedef struct dragonet_program_info {
  size_t struct_size;
  const char* target; /* The loaded variant's target, or that of the variant that took over when it failed. */
  int32_t emulated;
  int32_t method_count;
} dragonet_program_info;

typedef struct dragonet_method_info {
  size_t struct_size;
  const char* name;
  int32_t input_count;
  int32_t output_count;
} dragonet_method_info;

/* Says where one operator runs, and which module and source line it came from. */
typedef struct dragonet_placement {
  size_t struct_size;
  const char* op;
  const char* backend; /* "htp", "gpu" or "cpu". */
  const char* module;
  const char* source;
  const char* reason; /* Why it is not on the accelerator; empty if it did not fall back. */
  const char* precision;
  const char* method;
} dragonet_placement;

/* Returns the library's version, such as "1.2.3". */
DRAGONET_API const char* dragonet_version(void);
/* Returns the cause of this thread's last failure, and how to fix it. It is valid until the thread's next failure. */
DRAGONET_API const char* dragonet_last_error(void);

/* Loads a .dgn file. It reads what the chosen variant needs into memory, so a later change to the file cannot alter the
 * results. `options` may be NULL. */
DRAGONET_API dragonet_status dragonet_program_load(const char* path, const dragonet_load_options* options,
                                                   dragonet_program** program);
/* Loads a program from memory, which must outlive the program and its sessions. The memory is copied unless it is
 * aligned to 16 bytes, or to 4 on arm64. */
DRAGONET_API dragonet_status dragonet_program_load_memory(const void* data, size_t bytes,
                                                          const dragonet_load_options* options,
                                                          dragonet_program** program);
/* Loads a program from part of a file, such as an APK's uncompressed asset. If `bytes` is -1, the part runs from
 * `offset` to the end. The caller keeps the descriptor, and may close it at once. */
DRAGONET_API dragonet_status dragonet_program_load_fd(int fd, int64_t offset, int64_t bytes,
                                                      const dragonet_load_options* options, dragonet_program** program);
/* Frees a program. Its sessions stay usable. NULL is ignored. */
DRAGONET_API void dragonet_program_free(dragonet_program* program);

/* Fills in the program's target and its number of methods. */
DRAGONET_API dragonet_status dragonet_program_get_info(const dragonet_program* program, dragonet_program_info* info);
/* Gives the target and the reason for variant number `index` among those that loading skipped or that have failed to
 * run. Returns 1, or 0 if `index` is past the last. */
DRAGONET_API int32_t dragonet_program_get_skipped(const dragonet_program* program, int32_t index, const char** target,
                                                  const char** reason);
/* Sets `count` to the number of the loaded variant's operators, and fills in up to `capacity` of them. */
DRAGONET_API dragonet_status dragonet_program_get_placement(const dragonet_program* program,
                                                            dragonet_placement* records, size_t capacity,
                                                            size_t* count);
/* Finds a method's number from its name. A file compiled from one module has only method 0, "forward". */
DRAGONET_API dragonet_status dragonet_program_find_method(const dragonet_program* program, const char* name,
                                                          int32_t* method);
/* Fills in a method's name and its numbers of inputs and outputs. */
DRAGONET_API dragonet_status dragonet_program_get_method(const dragonet_program* program, int32_t method,
                                                         dragonet_method_info* info);
/* Describes an input. It fills in all of `tensor` except `data`, so setting `data` makes the tensor ready for a run. An
 * axis whose size varies is -1, and `bytes` is then 0. */
DRAGONET_API dragonet_status dragonet_program_get_input(const dragonet_program* program, int32_t method, int32_t index,
                                                        dragonet_tensor* tensor);
/* Describes an output, as dragonet_program_get_input does an input. */
DRAGONET_API dragonet_status dragonet_program_get_output(const dragonet_program* program, int32_t method, int32_t index,
                                                         dragonet_tensor* tensor);
/* Describes an input with the shape that its example had at compile time. */
DRAGONET_API dragonet_status dragonet_program_get_example(const dragonet_program* program, int32_t method,
                                                          int32_t index, dragonet_tensor* tensor);

/* Creates a session, which holds the memory and the state for a sequence of runs. */
DRAGONET_API dragonet_status dragonet_session_create(const dragonet_program* program, dragonet_session** session);
/* Frees a session. NULL is ignored. */
DRAGONET_API void dragonet_session_free(dragonet_session* session);
/* Restores the state that the model had when it was compiled. */
DRAGONET_API dragonet_status dragonet_session_reset(dragonet_session* session);
/* Runs a method. It writes each output's `data`, and sets its dtype, rank and shape. Outputs must not overlap each
 * other or the inputs. If an output has too few `bytes`, the run fails and leaves the state unchanged, but that
 * output's shape is still set. `options` may be NULL. */
DRAGONET_API dragonet_status dragonet_session_run(dragonet_session* session, int32_t method,
                                                  const dragonet_tensor* inputs, size_t input_count,
                                                  dragonet_tensor* outputs, size_t output_count,
                                                  const dragonet_run_options* options);

/* Sets `count` to the number of steps in the last run, if that was profiled, and fills in up to `capacity` of them. */
DRAGONET_API dragonet_status dragonet_session_get_profile(dragonet_session* session, dragonet_profile_event* events,
                                                          size_t capacity, size_t* count);

/* Allocates zeroed memory for inputs and outputs. It is a DMA-BUF if the program runs on an NPU that supports those,
 * and ordinary memory otherwise. The NPU reads and writes a float16, int32 or bool tensor in a DMA-BUF without a copy.
 * The buffer may outlive the program. */
DRAGONET_API dragonet_status dragonet_buffer_create(const dragonet_program* program, size_t bytes,
                                                    dragonet_buffer** buffer);
/* Returns the address of a buffer's memory. */
DRAGONET_API void* dragonet_buffer_data(const dragonet_buffer* buffer);
/* Frees a buffer. NULL is ignored. */
DRAGONET_API void dragonet_buffer_free(dragonet_buffer* buffer);

/* Computes a custom operator. The inputs are its arguments in order: a number or a list of numbers arrives as an int64,
 * float64 or bool tensor, a string as uint8, and None as an empty tensor. All tensors are dense, and the outputs
 * already have their shapes and memory. Returns NULL, or a message on failure. Several sessions may call it at once. */
typedef const char* (*dragonet_kernel_function)(void* state, const dragonet_tensor* inputs, size_t input_count,
                                                const dragonet_tensor* outputs, size_t output_count);

typedef struct dragonet_kernel {
  size_t struct_size;
  const char* name; /* As PyTorch has it: "mylib::softshrink". */
  dragonet_kernel_function run;
  void* state;
} dragonet_kernel;

/* Makes a kernel that is linked into the application available to every program that loads afterwards. */
DRAGONET_API dragonet_status dragonet_register_kernel(const dragonet_kernel* kernel);
/* A kernel library defines this function, and need not link with Dragonet. It returns the library's kernel number
 * `index`, or NULL if `index` is past the last. */
DRAGONET_API const dragonet_kernel* dragonet_library_kernel(size_t index);

/* Camera frames and photos. The functions are missing if the library was built with DRAGONET_IMAGE off. */
typedef int32_t dragonet_pixel_format;
enum {
  /* Each name gives the order of the bytes. Alpha is not premultiplied, and transparent pixels become white. */
  DRAGONET_PIXELS_RGBA = 0,
  DRAGONET_PIXELS_BGRA = 1,
  DRAGONET_PIXELS_RGBX = 2, /* The fourth byte is ignored. */
  DRAGONET_PIXELS_BGRX = 3,
  DRAGONET_PIXELS_RGB = 4,
  DRAGONET_PIXELS_BGR = 5,
  DRAGONET_PIXELS_GREY = 6,
  DRAGONET_PIXELS_YUV420 = 7, /* The planes Y, U and V of Android's YUV_420_888. */
  DRAGONET_PIXELS_NV21 = 8,   /* NV21, NV12 and I420 use one buffer, with chroma right after luma's rows. */
  DRAGONET_PIXELS_NV12 = 9,
  DRAGONET_PIXELS_I420 = 10,
  DRAGONET_PIXELS_RGB_PLANES = 11 /* Three planes. */
};

/* The defaults are JPEG's, which Android's cameras give. Decoded HD video is usually BT.709 of limited range. */
typedef int32_t dragonet_yuv_matrix;
enum { DRAGONET_YUV_BT601 = 0, DRAGONET_YUV_BT709 = 1, DRAGONET_YUV_BT2020 = 2 };
typedef int32_t dragonet_yuv_range;
enum { DRAGONET_YUV_FULL = 0, DRAGONET_YUV_LIMITED = 1 };

/* One plane of pixels. It is embedded in dragonet_frame, so it never grows and has no struct_size. */
typedef struct dragonet_plane {
  const void* data;
  size_t bytes;       /* The size of `data`. The last row needs no padding. */
  int32_t row_stride; /* Both strides are in bytes, and 0 means that there are no gaps. */
  int32_t pixel_stride;
} dragonet_plane;

/* Describes the caller's pixels, which are read only during a call. */
typedef struct dragonet_frame {
  size_t struct_size;
  dragonet_pixel_format format;
  int32_t width; /* The width and height are as stored, before the rotation. */
  int32_t height;
  int32_t rotation; /* The clockwise rotation that makes the frame upright, in degrees: 0, 90, 180 or 270. */
  int32_t mirrored; /* Nonzero swaps left and right after the rotation. */
  dragonet_yuv_matrix matrix;
  dragonet_yuv_range range;
  int32_t unused;
  dragonet_plane planes[3]; /* A format with one buffer uses only the first plane. */
} dragonet_frame;

typedef int32_t dragonet_coordinates;
enum { DRAGONET_COORDINATES_UPRIGHT = 0, DRAGONET_COORDINATES_STORED = 1 /* Before rotation and mirroring. */ };

/* Describes an input as dragonet_program_get_input does, with the shape and `bytes` that it has for this frame's
 * size. */
DRAGONET_API dragonet_status dragonet_program_get_frame_input(const dragonet_program* program, int32_t method,
                                                              int32_t index, const dragonet_frame* frame,
                                                              dragonet_tensor* tensor);
/* Rotates, resizes, crops and normalises a frame as the program's metadata["photo"] says. It writes the tensor's
 * `data`, and sets its dtype, rank and shape, so the tensor is ready to be input number `index`. Threads may call it at
 * once. */
DRAGONET_API dragonet_status dragonet_program_prepare_frame(const dragonet_program* program, int32_t method,
                                                            int32_t index, const dragonet_frame* frame,
                                                            dragonet_tensor* tensor);
/* Converts boxes of x1, y1, x2, y2 in place from the input's pixel coordinates to the frame's, and clips them to the
 * frame. It reads none of the frame's pixels. */
DRAGONET_API dragonet_status dragonet_program_map_boxes(const dragonet_program* program, int32_t method, int32_t index,
                                                        const dragonet_frame* frame, dragonet_coordinates coordinates,
                                                        float* boxes, size_t box_count);

/* A dragonet_llm is one conversation with a language model, and has its own KV cache. Calls on it take turns. Text is
 * UTF-8. These functions are missing if the library was built with DRAGONET_LLM off. */
typedef struct dragonet_llm dragonet_llm;

typedef struct dragonet_llm_info {
  size_t struct_size;
  int64_t context; /* The most tokens of a prompt and its reply together, or 0 if it is not a language model. */
  int32_t has_chat_template;
  int32_t unused;
} dragonet_llm_info;

typedef struct dragonet_message {
  size_t struct_size;
  const char* role;    /* Such as "system", "user" or "assistant". */
  const char* content; /* Text that looks like a special token is tokenized as plain text. */
} dragonet_message;

/* Sets whether to use speculative decoding, with draft tokens that are looked up in the prompt and the reply. */
typedef int32_t dragonet_speculation;
enum {
  DRAGONET_SPECULATE_AUTO = 0, /* Speculates where that saves time and cannot change the reply. */
  DRAGONET_SPECULATE_ON = 1,
  DRAGONET_SPECULATE_OFF = 2
};

typedef struct dragonet_sampling {
  size_t struct_size;
  int64_t max_new_tokens;    /* 0 sets no limit. */
  double temperature;        /* 0 takes the likeliest token. */
  int64_t top_k;             /* 0 keeps every token. */
  double top_p;              /* 0 keeps every token. */
  double repetition_penalty; /* Both 0 and 1 mean no penalty. */
  int64_t seed;
  dragonet_speculation speculate;
  int32_t unused;
} dragonet_sampling;

typedef int32_t dragonet_stop_reason;
enum {
  DRAGONET_STOP_TOKEN = 1,
  DRAGONET_STOP_MAX_NEW_TOKENS = 2,
  DRAGONET_STOP_CONTEXT_FULL = 3,
  DRAGONET_STOP_CANCELLED = 4,
  DRAGONET_STOP_STRING = 5
};

typedef struct dragonet_reply_info {
  size_t struct_size;
  int64_t prompt_tokens;
  int64_t reused_tokens; /* The prompt's tokens that were already in the KV cache. */
  int64_t new_tokens;
  dragonet_stop_reason stop_reason;
  int32_t unused;
  int64_t passes; /* The forward passes that produced the new tokens. The prompt counts as one. */
  int64_t dropped_messages;
} dragonet_reply_info;

typedef int32_t dragonet_piece_kind;
enum {
  DRAGONET_PIECE_ANSWER = 0,
  DRAGONET_PIECE_THOUGHT = 1,
  DRAGONET_PIECE_TOOL_CALL = 2, /* A whole call, as the model wrote it. */
  DRAGONET_PIECE_MARKUP = 3     /* A thought's markers, and the white space after one or after a call. */
};

/* Receives each token's text, which is whole characters and may be empty. Returning nonzero ends the reply. The
 * callback must not generate. */
typedef int32_t (*dragonet_text_callback)(void* state, const char* text, size_t bytes);
/* Works like dragonet_text_callback, and also receives the kind of the text. It is called at least once per token. */
typedef int32_t (*dragonet_piece_callback)(void* state, dragonet_piece_kind kind, const char* text, size_t bytes);
/* Is polled often while a prompt is being computed, so it must be quick. Returning nonzero ends the reply. The callback
 * must not generate. */
typedef int32_t (*dragonet_cancel_callback)(void* state);

/* Says whether a program is a language model, without the cost of building its tokenizer. */
DRAGONET_API dragonet_status dragonet_program_get_llm_info(const dragonet_program* program, dragonet_llm_info* info);
/* Creates an empty conversation. The program may be freed afterwards. */
DRAGONET_API dragonet_status dragonet_llm_create(const dragonet_program* program, dragonet_llm** llm);
/* Frees a conversation. NULL is ignored. */
DRAGONET_API void dragonet_llm_free(dragonet_llm* llm);
/* Returns the model's program, for asking which variant runs and which were skipped. The result is valid as long as
 * `llm` is. Do not free it. */
DRAGONET_API const dragonet_program* dragonet_llm_get_program(const dragonet_llm* llm);
/* Tokenizes a plain text. It recognises special tokens, and adds those that the model expects at the start. It sets
 * `count` to the whole length, and writes up to `capacity` tokens. */
DRAGONET_API dragonet_status dragonet_llm_tokenize(const dragonet_llm* llm, const char* text, size_t bytes,
                                                   int32_t* tokens, size_t capacity, size_t* count);
/* Applies the chat template to the messages, and tokenizes the result. It sets `count` to the whole length, and writes
 * up to `capacity` tokens. */
DRAGONET_API dragonet_status dragonet_llm_tokenize_chat(const dragonet_llm* llm, const dragonet_message* messages,
                                                        size_t message_count, int32_t* tokens, size_t capacity,
                                                        size_t* count);
/* Tokenizes a prompt that is JSON with the arguments of Python's `tokenize`: {"text": "...", "add_special_tokens":
 * false}, or {"messages": [...], "tools": [...], "template": {"enable_thinking": false}}. Only the first key of each
 * form is required. It sets `count` to the whole length, and writes up to `capacity` tokens. */
DRAGONET_API dragonet_status dragonet_llm_tokenize_json(const dragonet_llm* llm, const char* prompt, int32_t* tokens,
                                                        size_t capacity, size_t* count);
/* Converts tokens to text. It sets `bytes` to the whole length, and writes up to `capacity` bytes with no null
 * terminator. */
DRAGONET_API dragonet_status dragonet_llm_detokenize(const dragonet_llm* llm, const int32_t* tokens, size_t count,
                                                     char* text, size_t capacity, size_t* bytes);
/* Continues a prompt. Only the tokens after the prefix that it shares with the last prompt and reply are computed.
 * `sampling` and `info` may be NULL. */
DRAGONET_API dragonet_status dragonet_llm_generate(dragonet_llm* llm, const int32_t* prompt, size_t count,
                                                   const dragonet_sampling* sampling, dragonet_text_callback callback,
                                                   void* state, dragonet_reply_info* info);
/* Continues a prompt, with the settings of Python's `generate` as JSON: {"min_p": 0.1, "stop": ["\n"], "logit_bias":
 * {"7": -5}}. A setting that is left out takes the checkpoint's value. "json_schema" or "regex" constrains the reply,
 * and "adapter" names a LoRA adapter. `settings`, `cancels` and `info` may be NULL. */
DRAGONET_API dragonet_status dragonet_llm_generate_json(dragonet_llm* llm, const int32_t* prompt, size_t count,
                                                        const char* settings, dragonet_text_callback callback,
                                                        dragonet_cancel_callback cancels, void* state,
                                                        dragonet_reply_info* info);
/* Answers a chat, which is JSON as for dragonet_llm_tokenize_json. The settings may also have "tool_choice" and
 * "when_full". */
DRAGONET_API dragonet_status dragonet_llm_chat(dragonet_llm* llm, const char* chat, const char* settings,
                                               dragonet_piece_callback callback, dragonet_cancel_callback cancels,
                                               void* state, dragonet_reply_info* info);
/* Answers a chat with photos, as dragonet_llm_chat does. A message's content is then a list of parts, such as [{"type":
 * "image", "image": 0}, {"type": "text", "text": "What is this?"}], where 0 is an index into `photos`. The pixels are
 * read before the first callback. In dragonet_llm_messages a photo's part has an "id", which can stand in for the
 * pixels in this conversation's next chat. */
DRAGONET_API dragonet_status dragonet_llm_chat_with_photos(dragonet_llm* llm, const char* chat,
                                                           const dragonet_frame* photos, size_t photo_count,
                                                           const char* settings, dragonet_piece_callback callback,
                                                           dragonet_cancel_callback cancels, void* state,
                                                           dragonet_reply_info* info);
/* Tokenizes a chat with photos, as dragonet_llm_tokenize_json does a chat without them. */
DRAGONET_API dragonet_status dragonet_llm_tokenize_with_photos(const dragonet_llm* llm, const char* prompt,
                                                               const dragonet_frame* photos, size_t photo_count,
                                                               int32_t* tokens, size_t capacity, size_t* count);
/* Creates another conversation that shares the weights and the tokenizer, and may outlive `llm`. It resumes the
 * conversation that was saved to `path`, or is empty if `path` is NULL. */
DRAGONET_API dragonet_status dragonet_llm_conversation(const dragonet_llm* llm, const char* path,
                                                       dragonet_llm** conversation);

/* The next three functions wait for the current reply to end, so a callback must not call them. */

/* Saves the KV cache and the messages. The write is atomic: `path` holds either its old contents or all of the new. */
DRAGONET_API dragonet_status dragonet_llm_save(dragonet_llm* llm, const char* path);
/* Gives JSON with the fields of Python's `last_reply`, such as "tool_calls". `capacity` and `bytes` work as in
 * dragonet_llm_detokenize. */
DRAGONET_API dragonet_status dragonet_llm_last_reply(dragonet_llm* llm, char* json, size_t capacity, size_t* bytes);
/* Gives a JSON list of the last chat's messages that were not dropped, followed by its reply. `capacity` and `bytes`
 * work as in dragonet_llm_detokenize. */
DRAGONET_API dragonet_status dragonet_llm_messages(dragonet_llm* llm, char* json, size_t capacity, size_t* bytes);

/* A dragonet_dialogue keeps a chat's history and runs its turns, with the same code as `dragonet chat`. It holds no
 * model and keeps a copy of each photo, so you can free the model, or choose another, between two turns. Only one
 * thread may use a dialogue at a time. These functions are missing if the library was built with DRAGONET_LLM off. */
typedef struct dragonet_dialogue dragonet_dialogue;

/* Starts a dialogue. `opening` is NULL, or JSON with either of these keys: {"system": "...", "history": [...]}. */
DRAGONET_API dragonet_status dragonet_dialogue_create(const char* opening, dragonet_dialogue** dialogue);
/* Frees a dialogue. NULL is ignored. */
DRAGONET_API void dragonet_dialogue_free(dragonet_dialogue* dialogue);
/* Adds a user's message, with the photos before its text. `photos` may be NULL if `photo_count` is 0. */
DRAGONET_API dragonet_status dragonet_dialogue_ask(dragonet_dialogue* dialogue, const char* text,
                                                   const dragonet_frame* photos, size_t photo_count);
/* Adds the result of a tool that the last reply called. Ask for another reply after the last result. */
DRAGONET_API dragonet_status dragonet_dialogue_add_tool_result(dragonet_dialogue* dialogue, const char* name,
                                                               const char* result);
/* Writes the next reply with `llm`, and adds it to the history. On failure, or if it is cancelled before its first
 * token, the history is rolled back to before the last question. A model without a chat template continues that
 * question as plain text.
 *
 * `options` is NULL, or JSON with any of these keys:
 *   "tools" and "template" go to the chat template, and "settings" holds the settings of dragonet_llm_chat;
 *   "begin" is the text that the reply starts with;
 *   "show": "answer" gives the callback empty text for thoughts, tool calls and markup;
 *   "save_to" is a path for dragonet_llm_save after the reply.
 * The callback's text has passed through dragonet_printable. `cancels` and `json` may be NULL.
 *
 * `json` is set to the fields of dragonet_llm_last_reply, along with "text", "first_token_seconds",
 * "tokens_per_second" and "notice", which is empty unless a full context has ended the chat. The string is valid until
 * the dialogue's next reply. */
DRAGONET_API dragonet_status dragonet_dialogue_reply(dragonet_dialogue* dialogue, dragonet_llm* llm,
                                                     const char* options, dragonet_piece_callback callback,
                                                     dragonet_cancel_callback cancels, void* state, const char** json);
/* Returns the speed of the current or last reply, after its first token. It is the only function of the dialogue that
 * a callback may call. */
DRAGONET_API double dragonet_dialogue_get_tokens_per_second(const dragonet_dialogue* dialogue);
/* Escapes control characters and bidirectional overrides, so that a model's text is safe to display. Newlines and tabs
 * stay. It sets `escaped_bytes` to the whole length, and writes up to `capacity` bytes with no null terminator. */
DRAGONET_API dragonet_status dragonet_printable(const char* text, size_t bytes, char* escaped, size_t capacity,
                                                size_t* escaped_bytes);

/* A dragonet_bench times one program on made-up inputs, with the same code as `dragonet bench`. These functions are
 * missing if the library was built with DRAGONET_LLM off. */
typedef struct dragonet_bench dragonet_bench;

/* Starts measuring time and memory, so call it just before you load the program. `options` is NULL, or JSON with any
 * of "method", "runs", "seconds", "prompt_tokens" and "new_tokens", which mean what the command's flags do. */
DRAGONET_API dragonet_status dragonet_bench_create(const char* options, dragonet_bench** bench);
/* Times the program, once for each bench. `json` is set to the report of `dragonet bench --json`, which is valid until
 * the bench is freed. */
DRAGONET_API dragonet_status dragonet_bench_run(dragonet_bench* bench, const dragonet_program* program,
                                                const char** json);
/* Frees a bench. NULL is ignored. */
DRAGONET_API void dragonet_bench_free(dragonet_bench* bench);

/* A dragonet_embedder turns texts into vectors. Calls on it take turns, and it keeps its program alive. These functions
 * are missing if the library was built with DRAGONET_EMBEDDING off. */
typedef struct dragonet_embedder dragonet_embedder;

typedef struct dragonet_embedder_info {
  size_t struct_size;
  int64_t width;      /* The length of a vector. */
  int64_t max_tokens; /* A longer text is truncated to this many tokens. */
} dragonet_embedder_info;

/* Chooses the prompt that goes before each text. If both fields are NULL, the checkpoint's default prompt is used, if
 * it has one. */
typedef struct dragonet_embed_options {
  size_t struct_size;
  const char* prompt_name; /* One of the checkpoint's prompts, such as "query" or "document". */
  const char* prompt;      /* Your own prompt, or "" for none. */
} dragonet_embed_options;

/* Creates an embedder. The program may be freed afterwards. */
DRAGONET_API dragonet_status dragonet_embedder_create(const dragonet_program* program, dragonet_embedder** embedder);
/* Frees an embedder. NULL is ignored. */
DRAGONET_API void dragonet_embedder_free(dragonet_embedder* embedder);
/* Returns the embedder's program, as dragonet_llm_get_program does a language model's. */
DRAGONET_API const dragonet_program* dragonet_embedder_get_program(const dragonet_embedder* embedder);
/* Fills in the length of a vector, and the most tokens of a text. */
DRAGONET_API dragonet_status dragonet_embedder_get_info(const dragonet_embedder* embedder,
                                                        dragonet_embedder_info* info);
/* Writes a vector for each of `count` UTF-8 texts to `vectors`, which has room for `capacity` numbers. `bytes` has the
 * texts' lengths, or is NULL if each ends in a null character. `options` may be NULL. */
DRAGONET_API dragonet_status dragonet_embedder_embed(const dragonet_embedder* embedder, const char* const* texts,
                                                     const size_t* bytes, size_t count,
                                                     const dragonet_embed_options* options, float* vectors,
                                                     size_t capacity);

/* A dragonet_speech transcribes one recording at a time, of any length, as its samples arrive. Calls on it take turns.
 * Text is UTF-8. These functions are missing if the library was built with DRAGONET_SPEECH off. */
typedef struct dragonet_speech dragonet_speech;

typedef int32_t dragonet_speech_task;
enum {
  DRAGONET_SPEECH_DEFAULT = 0, /* The checkpoint's task, which is nearly always to transcribe. */
  DRAGONET_SPEECH_TRANSCRIBE = 1,
  DRAGONET_SPEECH_TRANSLATE = 2 /* Translates into English. */
};

typedef struct dragonet_recording {
  size_t struct_size;
  int32_t sample_rate;  /* From 1,000 to 768,000. It has no default. */
  int32_t channels;     /* 0 means one channel. */
  const char* language; /* Such as "de", "de-AT" or "German". NULL detects it. */
  dragonet_speech_task task;
  int32_t unused;
} dragonet_recording;

/* The strings of a transcript and of a segment are valid until the next start, push or finish. Times are in seconds. */
typedef struct dragonet_transcript {
  size_t struct_size;
  const char* text;
  const char* language; /* The language's code, or "" if there has been no speech to detect it in. */
  size_t segment_count;
  double duration; /* The length of the samples so far. */
} dragonet_transcript;

typedef struct dragonet_segment {
  size_t struct_size;
  double start;
  double end;
  const char* text;
} dragonet_segment;

/* Creates a transcriber. The program may be freed afterwards. */
DRAGONET_API dragonet_status dragonet_speech_create(const dragonet_program* program, dragonet_speech** speech);
/* Frees a transcriber. NULL is ignored. */
DRAGONET_API void dragonet_speech_free(dragonet_speech* speech);
/* Returns the transcriber's program, as dragonet_llm_get_program does a language model's. */
DRAGONET_API const dragonet_program* dragonet_speech_get_program(const dragonet_speech* speech);
/* Returns the code of the model's language number `index`, or NULL if `index` is past the last. */
DRAGONET_API const char* dragonet_speech_get_language(const dragonet_speech* speech, size_t index);
/* Begins a recording, and discards the previous one. */
DRAGONET_API dragonet_status dragonet_speech_start(dragonet_speech* speech, const dragonet_recording* recording);
/* Takes the next `count` samples, counted over all channels and interleaved. They are floats from -1 to 1, or integers
 * of up to 32 bits. It returns at once unless they complete a window, which it then transcribes. If this function or
 * dragonet_speech_finish fails, the recording ends and keeps its transcript so far. */
DRAGONET_API dragonet_status dragonet_speech_push(dragonet_speech* speech, const void* samples, dragonet_dtype dtype,
                                                  size_t count);
/* Transcribes the remaining samples, and ends the recording. */
DRAGONET_API dragonet_status dragonet_speech_finish(dragonet_speech* speech);
/* Stops the recording, from any thread. A push or finish that is running returns soon, and later ones do nothing until
 * the next start. */
DRAGONET_API void dragonet_speech_stop(dragonet_speech* speech);
/* Gives the text that has been transcribed so far. */
DRAGONET_API dragonet_status dragonet_speech_get_transcript(dragonet_speech* speech, dragonet_transcript* transcript);
/* Gives one segment of the transcript so far. A segment never changes once it has appeared. */
DRAGONET_API dragonet_status dragonet_speech_get_segment(dragonet_speech* speech, size_t index,
                                                         dragonet_segment* segment);

/* NOLINTEND(modernize-use-using, readability-identifier-naming) */

#ifdef __cplusplus
}
#endif

#endif /* DRAGONET_DRAGONET_H_ */
