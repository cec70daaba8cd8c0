/* Dragonet's runtime: loads a .dgn file and runs it. Link with libdragonet.so.
 *
 * Handles are opaque. Every struct starts with its own size, which the caller sets, so that later versions can add
 * fields: `dragonet_load_options options = {sizeof options};`. A zeroed field means its default.
 * A program may be shared by threads. Calls on one session take turns.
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

/* How fast the NPU's clocks run: by default, as in a burst. The vote is withdrawn after 0.3 s without a run. */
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

/* Against other users of the same accelerator. */
typedef int32_t dragonet_priority;
enum {
  DRAGONET_PRIORITY_DEFAULT = 0,
  DRAGONET_PRIORITY_LOW = 1,
  DRAGONET_PRIORITY_NORMAL = 2,
  DRAGONET_PRIORITY_NORMAL_HIGH = 3,
  DRAGONET_PRIORITY_HIGH = 4
};

/* How much of Qualcomm's log goes to standard error. Off, at load, also silences the line that tells of a fallback. */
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
  DRAGONET_PROFILING_BASIC = 2,   /* The CPU's steps, and an accelerator's whole partitions. */
  DRAGONET_PROFILING_DETAILED = 3 /* An accelerator's operators too. */
};

/* When loading tries an accelerator's variant on the probes in its file. One that fails is skipped. */
typedef int32_t dragonet_self_test;
enum {
  DRAGONET_SELF_TEST_ONCE = 0, /* For each file, device, driver and version of QNN; never on the emulator. */
  DRAGONET_SELF_TEST_ALWAYS = 1,
  DRAGONET_SELF_TEST_NEVER = 2
};

#define DRAGONET_MAX_RANK 8

typedef struct dragonet_program dragonet_program;
typedef struct dragonet_session dragonet_session;
typedef struct dragonet_buffer dragonet_buffer;

typedef struct dragonet_tensor {
  size_t struct_size;
  dragonet_dtype dtype;
  int32_t rank;
  int64_t shape[DRAGONET_MAX_RANK];
  void* data;             /* The caller's memory. An input's is never written. */
  size_t bytes;           /* How much of it there is. Not read for an input with strides. */
  const int64_t* strides; /* For inputs only, in elements. NULL means dense and row-major. */
  const char* name;       /* Set by the functions that describe a tensor, and otherwise not read. */
} dragonet_tensor;

/* A default here takes the choice that was made at load. */
typedef struct dragonet_run_options {
  size_t struct_size;
  dragonet_performance performance;
  int32_t unused;
  dragonet_priority priority;
  dragonet_log_level log_level;
  dragonet_profiling profiling;
  int32_t unused_too;
  /* If given to a run, it is asked for the memory of each output whose `data` is NULL, once that has its shape and
   * `bytes`. So an output whose shape varies needs no guess. */
  void* (*allocate)(void* state, size_t index, const dragonet_tensor* output);
  void* allocate_state;
} dragonet_run_options;

/* A library of operators for QNN. */
typedef struct dragonet_op_package {
  size_t struct_size;
  const char* path;
  const char* provider;  /* The function that gives its interface. */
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
  const dragonet_run_options* run_options; /* For runs that do not choose. */
  /* For code that is prepared on the device, the self-test's verdict and the count of crashes. NULL is dragonet/ in
   * $XDG_CACHE_HOME or ~/.cache, which an Android app lacks; "" keeps nothing. */
  const char* cache_dir;
  const dragonet_op_package* op_packages;
  size_t op_package_count;
  int64_t online_prepare;  /* Prepares the NPU's code here even if the file has some that fits. */
  const char* backend;     /* "npu" (or "htp"), "gpu" or "cpu", to take no other's variants. NULL allows any. */
  int64_t max_memory;      /* In bytes, for the program and its sessions together. 0 is all that the machine has. */
  int64_t max_loop_rounds; /* Of all loops and branches in one run. 0 is a million. */
  dragonet_self_test self_test;
  int32_t unused;
} dragonet_load_options;

/* A step of a run. Its strings last until the next call of dragonet_session_get_profile. */
typedef struct dragonet_profile_event {
  size_t struct_size;
  const char* op;
  const char* module; /* PyTorch's name for it. */
  const char* backend;
  double start_seconds;
  double seconds;
} dragonet_profile_event;

/* Its strings, like all that a program gives out, last as long as the program. */
typedef struct dragonet_program_info {
  size_t struct_size;
  const char* target; /* Of the variant that was loaded; or if that has failed to run, of the one that took over. */
  int32_t emulated;
  int32_t method_count;
} dragonet_program_info;

typedef struct dragonet_method_info {
  size_t struct_size;
  const char* name;
  int32_t input_count;
  int32_t output_count;
} dragonet_method_info;

/* Where one operator runs, and where it came from. */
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

DRAGONET_API const char* dragonet_version(void);
/* The cause of this thread's last failure, and the way out. Valid until its next failure. */
DRAGONET_API const char* dragonet_last_error(void);

/* Reads what the chosen variant needs into memory, so a later change to the file cannot alter its results. `options`
 * may be NULL. */
DRAGONET_API dragonet_status dragonet_program_load(const char* path, const dragonet_load_options* options,
                                                   dragonet_program** program);
/* The same from memory, which must outlive the program and its sessions. It is copied unless aligned to 16
 * bytes, or on arm64 to 4. */
DRAGONET_API dragonet_status dragonet_program_load_memory(const void* data, size_t bytes,
                                                          const dragonet_load_options* options,
                                                          dragonet_program** program);
/* The same from a part of a file, such as an APK's uncompressed asset. `bytes` may be -1, for all from `offset` on. The
 * descriptor stays the caller's, and may be closed at once. */
DRAGONET_API dragonet_status dragonet_program_load_fd(int fd, int64_t offset, int64_t bytes,
                                                      const dragonet_load_options* options, dragonet_program** program);
/* Its sessions stay usable. NULL is ignored. */
DRAGONET_API void dragonet_program_free(dragonet_program* program);

DRAGONET_API dragonet_status dragonet_program_get_info(const dragonet_program* program, dragonet_program_info* info);
/* The variants that loading passed over or that have failed to run, by number, and why. Returns 0 after the last. */
DRAGONET_API int32_t dragonet_program_get_skipped(const dragonet_program* program, int32_t index, const char** target,
                                                  const char** reason);
/* Sets `count` to the number of the loaded variant's operators, and fills in up to `capacity` of them. */
DRAGONET_API dragonet_status dragonet_program_get_placement(const dragonet_program* program,
                                                            dragonet_placement* records, size_t capacity,
                                                            size_t* count);
/* Methods go by number. A file compiled from one module has the one method 0, "forward". */
DRAGONET_API dragonet_status dragonet_program_find_method(const dragonet_program* program, const char* name,
                                                          int32_t* method);
DRAGONET_API dragonet_status dragonet_program_get_method(const dragonet_program* program, int32_t method,
                                                         dragonet_method_info* info);
/* These fill in all of `tensor` but its data, so that setting `data` readies it for a run. An axis whose size varies
 * is -1, and `bytes` is then 0. */
DRAGONET_API dragonet_status dragonet_program_get_input(const dragonet_program* program, int32_t method, int32_t index,
                                                        dragonet_tensor* tensor);
DRAGONET_API dragonet_status dragonet_program_get_output(const dragonet_program* program, int32_t method, int32_t index,
                                                         dragonet_tensor* tensor);
/* An input with the shape that its example had at compile time. */
DRAGONET_API dragonet_status dragonet_program_get_example(const dragonet_program* program, int32_t method,
                                                          int32_t index, dragonet_tensor* tensor);

DRAGONET_API dragonet_status dragonet_session_create(const dragonet_program* program, dragonet_session** session);
DRAGONET_API void dragonet_session_free(dragonet_session* session);
/* Restores the state that the model had when it was compiled. */
DRAGONET_API dragonet_status dragonet_session_reset(dragonet_session* session);
/* Computes into each output's `data`, and sets its dtype, rank and shape. Outputs may not overlap each other or the
 * inputs. If one has too few `bytes`, the run fails and leaves the state as it was, but that output's shape is still
 * set. `options` may be NULL. */
DRAGONET_API dragonet_status dragonet_session_run(dragonet_session* session, int32_t method,
                                                  const dragonet_tensor* inputs, size_t input_count,
                                                  dragonet_tensor* outputs, size_t output_count,
                                                  const dragonet_run_options* options);

/* Sets `count` to the number of steps in the last run, if that was profiled, and fills in up to `capacity` of them. */
DRAGONET_API dragonet_status dragonet_session_get_profile(dragonet_session* session, dragonet_profile_event* events,
                                                          size_t capacity, size_t* count);

/* Zeroed memory for inputs and outputs: a DMA-BUF where the program runs on an NPU that has them, and otherwise
 * ordinary. The NPU reads and writes a float16, int32 or bool tensor in it with no copy. It may outlive the program. */
DRAGONET_API dragonet_status dragonet_buffer_create(const dragonet_program* program, size_t bytes,
                                                    dragonet_buffer** buffer);
DRAGONET_API void* dragonet_buffer_data(const dragonet_buffer* buffer);
DRAGONET_API void dragonet_buffer_free(dragonet_buffer* buffer);

/* Computes a custom operator. The inputs are its arguments in order, with each number or list of numbers as an int64,
 * float64 or bool tensor, text as uint8, and None as an empty tensor. All are dense, and the outputs have their shapes
 * and memory. Returns NULL, or why it failed. Several sessions may call it at once. */
typedef const char* (*dragonet_kernel_function)(void* state, const dragonet_tensor* inputs, size_t input_count,
                                                const dragonet_tensor* outputs, size_t output_count);

typedef struct dragonet_kernel {
  size_t struct_size;
  const char* name; /* As PyTorch has it: "mylib::softshrink". */
  dragonet_kernel_function run;
  void* state;
} dragonet_kernel;

/* Offers a kernel that is linked into the application to every program that loads afterwards. */
DRAGONET_API dragonet_status dragonet_register_kernel(const dragonet_kernel* kernel);
/* Defined by a kernel library, which need not link with Dragonet: its kernels by number, then NULL. */
DRAGONET_API const dragonet_kernel* dragonet_library_kernel(size_t index);

/* Camera frames and photos. The functions are missing if the library was built with DRAGONET_IMAGE off. */
typedef int32_t dragonet_pixel_format;
enum {
  DRAGONET_PIXELS_RGBA =
      0, /* The bytes are in this order. Alpha is not premultiplied, and transparent becomes white. */
  DRAGONET_PIXELS_BGRA = 1,
  DRAGONET_PIXELS_RGBX = 2, /* The fourth byte is ignored. */
  DRAGONET_PIXELS_BGRX = 3,
  DRAGONET_PIXELS_RGB = 4,
  DRAGONET_PIXELS_BGR = 5,
  DRAGONET_PIXELS_GREY = 6,
  DRAGONET_PIXELS_YUV420 = 7, /* The planes Y, U and V of Android's YUV_420_888. */
  DRAGONET_PIXELS_NV21 = 8,   /* This and the next two are in one buffer, with chroma straight behind luma's rows. */
  DRAGONET_PIXELS_NV12 = 9,
  DRAGONET_PIXELS_I420 = 10,
  DRAGONET_PIXELS_RGB_PLANES = 11 /* Three planes. */
};

/* The defaults are JPEG's, which Android's cameras give. Decoded HD video is usually BT.709 of limited range. */
typedef int32_t dragonet_yuv_matrix;
enum { DRAGONET_YUV_BT601 = 0, DRAGONET_YUV_BT709 = 1, DRAGONET_YUV_BT2020 = 2 };
typedef int32_t dragonet_yuv_range;
enum { DRAGONET_YUV_FULL = 0, DRAGONET_YUV_LIMITED = 1 };

/* A part of dragonet_frame, so it never grows and has no struct_size. */
typedef struct dragonet_plane {
  const void* data;
  size_t bytes;       /* How much of it may be read. The last row needs no padding. */
  int32_t row_stride; /* In bytes. 0 means that there are no gaps, here and below. */
  int32_t pixel_stride;
} dragonet_plane;

/* The caller's pixels, which are read only during a call. */
typedef struct dragonet_frame {
  size_t struct_size;
  dragonet_pixel_format format;
  int32_t width; /* As it is stored, before the rotation. */
  int32_t height;
  int32_t rotation; /* The degrees by which it must be turned clockwise to be upright: 0, 90, 180 or 270. */
  int32_t mirrored; /* Swaps left and right after turning. */
  dragonet_yuv_matrix matrix;
  dragonet_yuv_range range;
  int32_t unused;
  dragonet_plane planes[3]; /* A format in one buffer has only the first. */
} dragonet_frame;

typedef int32_t dragonet_coordinates;
enum { DRAGONET_COORDINATES_UPRIGHT = 0, DRAGONET_COORDINATES_STORED = 1 /* Before rotation and mirroring. */ };

/* As dragonet_program_get_input, with the shape and `bytes` that the input has for a frame of this size. */
DRAGONET_API dragonet_status dragonet_program_get_frame_input(const dragonet_program* program, int32_t method,
                                                              int32_t index, const dragonet_frame* frame,
                                                              dragonet_tensor* tensor);
/* Turns, resizes, crops and normalises the frame as the program's metadata["photo"] says, into the tensor's `data`, and
 * sets its dtype, rank and shape. It is then ready to be the input number `index`. Threads may call it at once. */
DRAGONET_API dragonet_status dragonet_program_prepare_frame(const dragonet_program* program, int32_t method,
                                                            int32_t index, const dragonet_frame* frame,
                                                            dragonet_tensor* tensor);
/* Moves boxes of x1, y1, x2, y2 from the pixels of that input to the frame's, and clips them to it. It reads no plane.
 */
DRAGONET_API dragonet_status dragonet_program_map_boxes(const dragonet_program* program, int32_t method, int32_t index,
                                                        const dragonet_frame* frame, dragonet_coordinates coordinates,
                                                        float* boxes, size_t box_count);

/* Language models, unless the library was built with DRAGONET_LLM off. A dragonet_llm is one conversation, with a cache
 * of its own. Its calls take turns. Text is UTF-8. */
typedef struct dragonet_llm dragonet_llm;

typedef struct dragonet_llm_info {
  size_t struct_size;
  int64_t context; /* The most tokens of a prompt and its reply together; 0 if the program is no language model. */
  int32_t has_chat_template;
  int32_t unused;
} dragonet_llm_info;

typedef struct dragonet_message {
  size_t struct_size;
  const char* role;    /* Such as "system", "user" or "assistant". */
  const char* content; /* Whatever looks like a special token in it stays text. */
} dragonet_message;

/* Whether a pass through the model also tries guesses at the next tokens, taken from the prompt and the reply. */
typedef int32_t dragonet_speculation;
enum {
  DRAGONET_SPECULATE_AUTO = 0, /* Where that leaves every reply as it is, and saves time. */
  DRAGONET_SPECULATE_ON = 1,
  DRAGONET_SPECULATE_OFF = 2
};

typedef struct dragonet_sampling {
  size_t struct_size;
  int64_t max_new_tokens;    /* 0 sets no limit. */
  double temperature;        /* 0 takes the likeliest token. */
  int64_t top_k;             /* 0 keeps all. */
  double top_p;              /* 0 keeps all. */
  double repetition_penalty; /* 0 is none, as 1 is. */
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
  int64_t reused_tokens; /* Those of the prompt that were in the cache already. */
  int64_t new_tokens;
  dragonet_stop_reason stop_reason;
  int32_t unused;
  int64_t passes; /* Through the model, that gave the new tokens. The prompt counts as one. */
  int64_t dropped_messages;
} dragonet_reply_info;

typedef int32_t dragonet_piece_kind;
enum {
  DRAGONET_PIECE_ANSWER = 0,
  DRAGONET_PIECE_THOUGHT = 1,
  DRAGONET_PIECE_TOOL_CALL = 2, /* A whole call, as the model wrote it. */
  DRAGONET_PIECE_MARKUP = 3     /* A thought's markers, and the white space after one or after a call. */
};

/* Is given whole characters, perhaps none, for each token. Returning other than 0 ends the reply. It may not generate.
 */
typedef int32_t (*dragonet_text_callback)(void* state, const char* text, size_t bytes);
/* The same, with the kind of the text. It is called at least once for each token. */
typedef int32_t (*dragonet_piece_callback)(void* state, dragonet_piece_kind kind, const char* text, size_t bytes);
/* Is asked often while a prompt is being computed, so it must be quick. Returning other than 0 ends the reply. It may
 * not generate. */
typedef int32_t (*dragonet_cancel_callback)(void* state);

DRAGONET_API dragonet_status dragonet_program_get_llm_info(const dragonet_program* program, dragonet_llm_info* info);
DRAGONET_API dragonet_status dragonet_llm_create(const dragonet_program* program, dragonet_llm** llm);
DRAGONET_API void dragonet_llm_free(dragonet_llm* llm);
/* For asking which variant runs, and which were skipped. The result lasts as long as `llm`, and is not to be freed. */
DRAGONET_API const dragonet_program* dragonet_llm_get_program(const dragonet_llm* llm);
/* These four set `count` or `bytes` to the length of the whole result, and write as much of it as `capacity` allows.
 * Tokenizing recognises special tokens, and adds those that the model wants a text to start with. */
DRAGONET_API dragonet_status dragonet_llm_tokenize(const dragonet_llm* llm, const char* text, size_t bytes,
                                                   int32_t* tokens, size_t capacity, size_t* count);
DRAGONET_API dragonet_status dragonet_llm_tokenize_chat(const dragonet_llm* llm, const dragonet_message* messages,
                                                        size_t message_count, int32_t* tokens, size_t capacity,
                                                        size_t* count);
/* `prompt` is JSON, with the arguments of Python's `tokenize`: {"text": "...", "add_special_tokens": false}, or
 * {"messages": [...], "tools": [...], "template": {"enable_thinking": false}}. Only the first of each is needed. */
DRAGONET_API dragonet_status dragonet_llm_tokenize_json(const dragonet_llm* llm, const char* prompt, int32_t* tokens,
                                                        size_t capacity, size_t* count);
DRAGONET_API dragonet_status dragonet_llm_detokenize(const dragonet_llm* llm, const int32_t* tokens, size_t count,
                                                     char* text, size_t capacity, size_t* bytes);
/* Continues the prompt, and computes only the part of it that differs from the last one and its reply. `sampling` and
 * `info` may be NULL. */
DRAGONET_API dragonet_status dragonet_llm_generate(dragonet_llm* llm, const int32_t* prompt, size_t count,
                                                   const dragonet_sampling* sampling, dragonet_text_callback callback,
                                                   void* state, dragonet_reply_info* info);
/* The same, with the settings of Python's `generate` as JSON: {"min_p": 0.1, "stop": ["\n"], "logit_bias": {"7": -5}}.
 * One that is left out is the checkpoint's own. "json_schema" or "regex" constrains the reply, and "adapter" names a
 * LoRA adapter. `settings`, `cancels` and `info` may be NULL. */
DRAGONET_API dragonet_status dragonet_llm_generate_json(dragonet_llm* llm, const int32_t* prompt, size_t count,
                                                        const char* settings, dragonet_text_callback callback,
                                                        dragonet_cancel_callback cancels, void* state,
                                                        dragonet_reply_info* info);
/* Answers a chat, which is JSON as for dragonet_llm_tokenize_json. The settings may also have "tool_choice" and
 * "when_full". */
DRAGONET_API dragonet_status dragonet_llm_chat(dragonet_llm* llm, const char* chat, const char* settings,
                                               dragonet_piece_callback callback, dragonet_cancel_callback cancels,
                                               void* state, dragonet_reply_info* info);
/* As dragonet_llm_chat and dragonet_llm_tokenize_json, for a chat with photos. A message's content is then a list of
 * parts, such as [{"type": "image", "image": 0}, {"type": "text", "text": "What is this?"}], where 0 is a place in
 * `photos`. The pixels are read before the first callback. In dragonet_llm_messages a photo's part has its "id", which
 * takes the photo's place in this conversation's next chat. */
DRAGONET_API dragonet_status dragonet_llm_chat_with_photos(dragonet_llm* llm, const char* chat,
                                                           const dragonet_frame* photos, size_t photo_count,
                                                           const char* settings, dragonet_piece_callback callback,
                                                           dragonet_cancel_callback cancels, void* state,
                                                           dragonet_reply_info* info);
DRAGONET_API dragonet_status dragonet_llm_tokenize_with_photos(const dragonet_llm* llm, const char* prompt,
                                                               const dragonet_frame* photos, size_t photo_count,
                                                               int32_t* tokens, size_t capacity, size_t* count);
/* Makes another conversation over the same weights and tokenizer, which may outlive `llm`. It is the one that was saved
 * to `path`, or an empty one if that is NULL. */
DRAGONET_API dragonet_status dragonet_llm_conversation(const dragonet_llm* llm, const char* path,
                                                       dragonet_llm** conversation);

/* The rest wait for the reply in hand, so no callback may call them. */
/* Writes the cache and the messages. Whatever happens, `path` holds either its old contents or all of the new. */
DRAGONET_API dragonet_status dragonet_llm_save(dragonet_llm* llm, const char* path);
/* These two give JSON, as dragonet_llm_detokenize gives text. The first has the fields of Python's `last_reply`, such
 * as "tool_calls". The second is the list of the last chat's messages that were kept, and then its reply. */
DRAGONET_API dragonet_status dragonet_llm_last_reply(dragonet_llm* llm, char* json, size_t capacity, size_t* bytes);
DRAGONET_API dragonet_status dragonet_llm_messages(dragonet_llm* llm, char* json, size_t capacity, size_t* bytes);

/* Embedding models, which turn texts into vectors, unless the library was built with DRAGONET_EMBEDDING off. Calls on
 * one embedder take turns. It keeps its program alive. */
typedef struct dragonet_embedder dragonet_embedder;

typedef struct dragonet_embedder_info {
  size_t struct_size;
  int64_t width;      /* How many numbers a vector has. */
  int64_t max_tokens; /* A longer text is cut to so many. */
} dragonet_embedder_info;

/* What goes before each text. With both NULL it is the checkpoint's default prompt, if that has one. */
typedef struct dragonet_embed_options {
  size_t struct_size;
  const char* prompt_name; /* One of the checkpoint's prompts, such as "query" or "document". */
  const char* prompt;      /* Your own, or "" for none. */
} dragonet_embed_options;

DRAGONET_API dragonet_status dragonet_embedder_create(const dragonet_program* program, dragonet_embedder** embedder);
DRAGONET_API void dragonet_embedder_free(dragonet_embedder* embedder);
/* As dragonet_llm_get_program. */
DRAGONET_API const dragonet_program* dragonet_embedder_get_program(const dragonet_embedder* embedder);
DRAGONET_API dragonet_status dragonet_embedder_get_info(const dragonet_embedder* embedder,
                                                        dragonet_embedder_info* info);
/* Writes a vector for each of `count` UTF-8 texts to `vectors`, which has room for `capacity` numbers. `bytes` has the
 * texts' lengths, or is NULL if each ends in a null character. `options` may be NULL. */
DRAGONET_API dragonet_status dragonet_embedder_embed(const dragonet_embedder* embedder, const char* const* texts,
                                                     const size_t* bytes, size_t count,
                                                     const dragonet_embed_options* options, float* vectors,
                                                     size_t capacity);

/* Speech to text, unless the library was built with DRAGONET_SPEECH off. A dragonet_speech transcribes one recording at
 * a time, of any length, as its samples arrive. Its calls take turns. Text is UTF-8. */
typedef struct dragonet_speech dragonet_speech;

typedef int32_t dragonet_speech_task;
enum {
  DRAGONET_SPEECH_DEFAULT = 0, /* The checkpoint's own, which is nearly always to transcribe. */
  DRAGONET_SPEECH_TRANSCRIBE = 1,
  DRAGONET_SPEECH_TRANSLATE = 2 /* Into English. */
};

typedef struct dragonet_recording {
  size_t struct_size;
  int32_t sample_rate;  /* From 1,000 to 768,000. It has no default. */
  int32_t channels;     /* 0 is one. */
  const char* language; /* Such as "de", "de-AT" or "German". NULL detects it. */
  dragonet_speech_task task;
  int32_t unused;
} dragonet_recording;

/* The texts of these two last until the next start, push or finish. Times are in seconds. */
typedef struct dragonet_transcript {
  size_t struct_size;
  const char* text;
  const char* language; /* Its code, or "" if there has been no speech to detect it in. */
  size_t segment_count;
  double duration; /* Of the samples so far. */
} dragonet_transcript;

typedef struct dragonet_segment {
  size_t struct_size;
  double start;
  double end;
  const char* text;
} dragonet_segment;

DRAGONET_API dragonet_status dragonet_speech_create(const dragonet_program* program, dragonet_speech** speech);
DRAGONET_API void dragonet_speech_free(dragonet_speech* speech);
/* As dragonet_llm_get_program. */
DRAGONET_API const dragonet_program* dragonet_speech_get_program(const dragonet_speech* speech);
/* The codes of the model's languages by number, then NULL. */
DRAGONET_API const char* dragonet_speech_get_language(const dragonet_speech* speech, size_t index);
/* Begins a recording, and forgets the last. */
DRAGONET_API dragonet_status dragonet_speech_start(dragonet_speech* speech, const dragonet_recording* recording);
/* Takes the next `count` samples, of all channels together and interleaved: floats from -1 to 1, or integers of up to
 * 32 bits. It returns at once unless they complete a window, which it then transcribes. If this or the next fails, the
 * recording ends with the transcript that it has. */
DRAGONET_API dragonet_status dragonet_speech_push(dragonet_speech* speech, const void* samples, dragonet_dtype dtype,
                                                  size_t count);
/* Transcribes the rest, and ends the recording. */
DRAGONET_API dragonet_status dragonet_speech_finish(dragonet_speech* speech);
/* May be called from any thread. A push or finish soon returns, and until the next start they do nothing. */
DRAGONET_API void dragonet_speech_stop(dragonet_speech* speech);
/* These give what has been transcribed so far. A segment never changes once it is there. */
DRAGONET_API dragonet_status dragonet_speech_get_transcript(dragonet_speech* speech, dragonet_transcript* transcript);
DRAGONET_API dragonet_status dragonet_speech_get_segment(dragonet_speech* speech, size_t index,
                                                         dragonet_segment* segment);

/* NOLINTEND(modernize-use-using, readability-identifier-naming) */

#ifdef __cplusplus
}
#endif

#endif /* DRAGONET_DRAGONET_H_ */
