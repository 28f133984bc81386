// The engine's public interface. Lua's FFI declarations are generated from this file.
//
// C never calls back. A function that can fail returns a ddp_status, and ddp_last_error() holds the message.
// A tensor that a function hands out carries one reference, which the caller gives up with ddp_tensor_release.
// Dimensions and positions count from 1 here, as in Lua. Call everything from one thread.
#ifndef DDP_H
#define DDP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(default)

// ---- Status ----

typedef enum ddp_status {
  DDP_OK,
  DDP_ERROR,
  DDP_OUT_OF_MEMORY, // Nothing was changed: release tensors and call again.
  DDP_PAUSED,        // The caller has something to do first.
} ddp_status;

const char *ddp_version(void);
const char *ddp_last_error(void);

// Names the script line of the calls that follow ("train.lua:48"), or none with NULL. The text is copied.
void ddp_set_site(const char *site);

// Seconds on a clock that never goes back.
double ddp_time(void);

ddp_status ddp_set_num_threads(int count);
int ddp_get_num_threads(void);

// ---- Tensors ----

typedef struct ddp_tensor ddp_tensor;

enum { DDP_MAX_DIMS = 8 };

typedef struct ddp_tensor_info {
  const char *dtype;
  const char *device;
  int64_t numel;
  int64_t shape[DDP_MAX_DIMS];
  int64_t stride[DDP_MAX_DIMS];
  int32_t ndim;
  bool requires_grad;
  bool is_leaf;
  bool is_contiguous;
  bool is_parameter;
  bool is_sparse;
  bool has_grad;
  uint64_t id;       // Unique among the tensors of this process.
  uint64_t version;  // Grows with each change in place.
  int32_t split_dim; // Of a tensor that is spread over the ranks, or else 0. The sizes above are those of the whole.
  bool is_from_whole_batch, is_from_own_rows; // What an ordinary tensor is known to be computed from.
} ddp_tensor_info;

void ddp_tensor_release(ddp_tensor *tensor);
void ddp_tensors_release(ddp_tensor *const *tensors, int count);
void ddp_tensor_describe(const ddp_tensor *tensor, ddp_tensor_info *info);

// Both copy one double for each element, in row-major order. `dtype` and `device` may be NULL for the
// default.
ddp_status ddp_tensor_from_numbers(const double *numbers, const int64_t *shape, int ndim, const char *dtype,
                                   const char *device, ddp_tensor **result);
ddp_status ddp_tensor_to_numbers(ddp_tensor *tensor, double *numbers);

// ---- Memory ----

typedef struct ddp_memory_stats {
  int64_t allocated_bytes, peak_allocated_bytes;
  int64_t reserved_bytes, peak_reserved_bytes;
  int64_t allocations, cache_hits;
} ddp_memory_stats;

ddp_status ddp_memory_statistics(const char *device, ddp_memory_stats *stats);
ddp_status ddp_memory_set_limit(const char *device, int64_t bytes);
void ddp_memory_empty_cache(void);

// For a language with a garbage collector. The flag turns true when a collection is due, and false when one is
// reported. The next is then due after `interval` times the usual few megabytes. The result is positive when so many
// more bytes are in use than any full collection has left that another is worth its time.
bool *ddp_memory_collection_flag(void);
int64_t ddp_memory_collected(bool was_full, int interval);

// ---- Operators ----

typedef enum ddp_kind {
  DDP_NIL,
  DDP_TENSOR,
  DDP_NUMBER,
  DDP_INTEGER,
  DDP_BOOLEAN, // In `integer`.
  DDP_TEXT,
  DDP_INTEGERS,
  DDP_TENSORS,
  DDP_FOREIGN,   // Something that no operator takes; `text` describes it for the error.
  DDP_GENERATOR, // `tensor` is the state of a ddp.Generator: see core/random.h.
} ddp_kind;

typedef struct ddp_value {
  ddp_kind kind;
  int32_t count; // The length of a list.
  union {
    ddp_tensor *tensor;
    double number;
    int64_t integer;
    const char *text;
    const int64_t *integers;
    ddp_tensor *const *tensors;
  };
} ddp_value;

enum { DDP_MAX_ARGUMENTS = 16, DDP_MAX_RESULTS = 8 };

// Where an operator appears in Lua. One with none of these serves the library alone.
enum {
  DDP_AS_METHOD = 1,     // x:NAME(...) and ddp.NAME(x, ...)
  DDP_AS_FUNCTION = 2,   // ddp.NAME(...)
  DDP_AS_FUNCTIONAL = 4, // nn.functional.NAME(...)
  DDP_AS_LINALG = 8,     // ddp.linalg.NAME(...), for an operator called linalg_NAME
};

typedef struct ddp_operator_info {
  const char *name;
  const char *signature;
  const char *help;
  int32_t exposure;
  bool returns_input; // It works in place, and its result is its first argument.
} ddp_operator_info;

int ddp_operator_count(void);
void ddp_operator_describe(int index, ddp_operator_info *info);

// Results end at the first DDP_NIL. Lists and texts among them last until the next call.
ddp_status ddp_call(int index, const ddp_value *arguments, int count, ddp_value *results);

// The same, but if split tensors make it a collective and no site is set, it changes nothing and returns DDP_PAUSED.
// So a caller whose lines are costly to find looks for one only then.
ddp_status ddp_call_unless_collective(int index, const ddp_value *arguments, int count, ddp_value *results);

// ---- Autograd ----

bool ddp_grad_enabled(void);
void ddp_set_grad_enabled(bool enabled);

typedef struct ddp_walk ddp_walk;

typedef struct ddp_walk_request {
  ddp_tensor *const *outputs;
  ddp_tensor *const *gradients; // One for each output; NULL stands for 1.
  int32_t output_count;
  ddp_tensor *const *inputs; // With inputs, gradients are returned; without, they are added to the leaves.
  int32_t input_count;
  bool retain_graph;
  bool create_graph;
} ddp_walk_request;

// What a paused walk asks for: run `callback` on these gradients and answer.
typedef struct ddp_pause {
  int64_t callback;
  int32_t gradient_count;
  int32_t answer_count;
} ddp_pause;

// Run a walk until it returns DDP_OK, answering each pause, and end it whatever happened.
ddp_status ddp_walk_begin(const ddp_walk_request *request, ddp_walk **walk);
ddp_status ddp_walk_run(ddp_walk *walk, ddp_pause *pause);
ddp_status ddp_walk_answer(ddp_walk *walk, ddp_tensor *const *gradients);
void ddp_walk_end(ddp_walk *walk);

// Each returns NULL where there is none.
ddp_tensor *ddp_walk_paused_gradient(ddp_walk *walk, int position);
ddp_tensor *ddp_walk_result(ddp_walk *walk, int position);
bool ddp_walk_needs_answer(const ddp_walk *walk, int position);
ddp_status ddp_walk_saved_tensor(ddp_walk *walk, int position, ddp_tensor **result);

// A step of the graph whose gradient the caller computes. Entries of `inputs` and `saved` may be NULL.
typedef struct ddp_custom_step {
  const char *name;
  int64_t callback;
  ddp_tensor *const *inputs;
  int32_t input_count;
  ddp_tensor *const *outputs;
  int32_t output_count;
  ddp_tensor *const *saved;
  int32_t saved_count;
} ddp_custom_step;

// `results` receives the outputs, now with a history.
ddp_status ddp_record_custom_step(const ddp_custom_step *step, ddp_tensor **results);
ddp_status ddp_add_gradient_hook(ddp_tensor *tensor, int64_t callback);

// Returns a callback that no graph can reach any more, or 0.
int64_t ddp_take_dead_callback(void);

// ---- Strings ----

// A list of strings that a function hands out, and the caller releases. Releasing accepts NULL.
typedef struct ddp_strings ddp_strings;

int64_t ddp_strings_count(const ddp_strings *strings);
const char *ddp_strings_at(const ddp_strings *strings, int64_t position);
void ddp_strings_release(ddp_strings *strings);

// ---- Files of tensors ----

// A named tensor, or where `tensor` is NULL, a named text of the file's metadata.
typedef struct ddp_file_entry {
  const char *name;
  ddp_tensor *tensor;
  const char *text;
  size_t text_bytes;
} ddp_file_entry;

// Writes safetensors. The file is replaced whole or not at all. With a split tensor among the entries it is a
// collective, in which a rank whose `path` is NULL only sends its shares.
ddp_status ddp_file_save(const char *path, const ddp_file_entry *entries, int64_t count, bool with_checksum);

typedef struct ddp_file_contents ddp_file_contents;

typedef struct ddp_load_options {
  const char *device; // NULL for the default.
  bool mmap;
  const char *const *names; // Of the tensors to read; NULL for all.
  int64_t name_count;
} ddp_load_options;

// Reads safetensors, npz, npy or IDX; the last two have no names, and one entry.
ddp_status ddp_file_load(const char *path, const ddp_load_options *options, ddp_file_contents **contents);
bool ddp_file_has_names(const ddp_file_contents *contents);
int64_t ddp_file_entry_count(const ddp_file_contents *contents);

// The entry's name and text last until the contents are released.
void ddp_file_take_entry(const ddp_file_contents *contents, int64_t position, ddp_file_entry *entry);
void ddp_file_release(ddp_file_contents *contents);

// For each array of an npz file that no tensor can hold, its name and then the reason.
ddp_strings *ddp_file_unread_arrays(const ddp_file_contents *contents);

// ---- Plain files and folders ----

// The file is replaced whole or not at all.
ddp_status ddp_file_write(const char *path, const char *data, size_t bytes);

// Also makes the folders above it. One that exists is no error.
ddp_status ddp_folder_make(const char *path);

// Names in no order. A link counts as what it points to.
typedef struct ddp_folder_listing {
  ddp_strings *folders, *files, *broken_links;
  uint64_t device, inode; // The same by whichever path the folder is reached.
} ddp_folder_listing;

// `name` is the call that the user made.
ddp_status ddp_folder_list(const char *path, const char *name, ddp_folder_listing *listing);

// ---- CSV files ----

typedef enum ddp_csv_header { DDP_CSV_HEADER_UNKNOWN, DDP_CSV_HEADER_PRESENT, DDP_CSV_HEADER_ABSENT } ddp_csv_header;
typedef enum ddp_csv_missing {
  DDP_CSV_MISSING_REFUSED,
  DDP_CSV_MISSING_FILLED,
  DDP_CSV_MISSING_DROPPED,
} ddp_csv_missing;

// By name, or where that is NULL, by a position from 1 or from -1 at the end.
typedef struct ddp_csv_column {
  const char *name;
  int64_t position;
  const char *const *classes; // Of a column of labels; NULL for all its texts, in byte order.
  int64_t class_count;
} ddp_csv_column;

typedef struct ddp_csv_request {
  const char *path;
  const char *dtype;       // NULL for float32, which then refuses a large number whose digits it would change.
  const char *encoding;    // NULL for that of a byte-order mark, or else UTF-8.
  char separator, decimal; // 0 to find them from the file.
  char comment;            // What starts a line that is left out, or 0.
  ddp_csv_header header;
  int64_t skip_rows, skip_footer; // Negative where they are not given.
  const ddp_csv_column *columns;  // Those of the tensor; none for all.
  const ddp_csv_column *labels;   // Those of the tensor that hold names of classes.
  const ddp_csv_column *strings;  // Those that are wanted as text.
  int32_t column_count, label_count, string_count;
  ddp_csv_missing missing;
  double filling;
} ddp_csv_request;

typedef struct ddp_csv_table {
  ddp_tensor *values;    // {rows, columns} on the CPU; float32 if the dtype has 16 bits.
  ddp_strings *names;    // NULL without a header.
  ddp_strings **classes; // The caller gives room for one list for each column of labels,
  ddp_strings **strings; // and for each column of strings.
} ddp_csv_table;

ddp_status ddp_csv_read(const ddp_csv_request *request, ddp_csv_table *table);

// ---- JSON ----

enum { DDP_JSON_MAX_DEPTH = 2048 };

typedef enum ddp_json_kind {
  DDP_JSON_NULL,
  DDP_JSON_BOOLEAN, // In `integer`.
  DDP_JSON_INTEGER,
  DDP_JSON_FLOAT,
  DDP_JSON_STRING,
  DDP_JSON_ARRAY,
  DDP_JSON_OBJECT,
} ddp_json_kind;

// A document is a list of items in the order of its text: each array or object is followed by its members.
typedef struct ddp_json_item {
  ddp_json_kind kind;
  int64_t size;    // A string's bytes, or the number of members.
  const char *key; // Of a member of an object.
  union {
    int64_t integer;
    double number;
    const char *text;
  };
} ddp_json_item;

typedef struct ddp_json ddp_json;

// The items last until the document is released.
ddp_status ddp_json_decode(const char *text, size_t bytes, bool integers_as_floats, ddp_json **document);
const ddp_json_item *ddp_json_items(const ddp_json *document);
void ddp_json_release(ddp_json *document);

// Gives a list of one string, with sorted keys. `indent` is up to 31 spaces, or 0 for one line.
ddp_status ddp_json_encode(const ddp_json_item *items, int64_t count, int indent, ddp_strings **text);

// ---- Regular expressions ----

typedef struct ddp_regex ddp_regex;

// The pattern is PCRE2's, with Unicode classes.
ddp_status ddp_regex_compile(const char *pattern, ddp_regex **regex);
void ddp_regex_release(ddp_regex *regex);

typedef struct ddp_span {
  int32_t start, stop; // In bytes from 0; `stop` is past the end.
} ddp_span;

// The spans of all matches last until the next call with this pattern.
ddp_status ddp_regex_find_all(ddp_regex *regex, const char *text, size_t bytes, const ddp_span **spans, int32_t *count);

// ---- Unicode ----

typedef enum ddp_text_form {
  DDP_TEXT_NFC,
  DDP_TEXT_NFD,
  DDP_TEXT_NFKC,
  DDP_TEXT_NFKD,
  DDP_TEXT_LOWERCASE,
} ddp_text_form;

// How many bytes come before the first that is no part of a UTF-8 character.
int64_t ddp_text_valid_bytes(const char *text, size_t bytes);

// `room` becomes the result's size. If that is more than it was, nothing is written.
ddp_status ddp_text_convert(ddp_text_form form, const char *text, size_t bytes, char *result, size_t *room);

// ---- The files of data sets ----

typedef struct ddp_data_file ddp_data_file;

ddp_status ddp_data_file_open(const char *path, ddp_data_file **file, int64_t *bytes);
ddp_status ddp_data_file_read(ddp_data_file *file, int64_t offset, int64_t bytes, void *destination);
ddp_status ddp_data_file_digest(ddp_data_file *file, int32_t *digest);
void ddp_data_file_release(ddp_data_file *file);

// A file that is written in parts. It replaces the one at its path only when it is committed.
typedef struct ddp_output ddp_output;

ddp_status ddp_output_open(const char *path, ddp_output **output);
ddp_status ddp_output_write(ddp_output *output, const void *data, size_t bytes);
ddp_status ddp_output_commit(ddp_output *output);
void ddp_output_release(ddp_output *output);

enum { DDP_JSON_LINE_BYTES = 67108864 };

typedef struct ddp_json_lines ddp_json_lines;

typedef struct ddp_line {
  const char *text;
  int64_t bytes;
  int64_t number; // In the file, from 1.
} ddp_line;

// Only lines that are not blank count, from 0. A line's text lasts until the next is read.
ddp_status ddp_json_lines_index(ddp_data_file *file, ddp_json_lines **lines, int64_t *count);
ddp_status ddp_json_lines_read(ddp_json_lines *lines, int64_t index, ddp_line *line);
void ddp_json_lines_release(ddp_json_lines *lines);

// ---- The Hugging Face hub ----

typedef struct ddp_hub_request {
  const char *model_url; // Such as "https://huggingface.co/openai-community/gpt2".
  const char *revision;
  const char *commit; // What the revision is known to stand for, or NULL.
  const char *file;
  const char *token;  // Or NULL.
  const char *folder; // The model's in the cache. It has a folder "blobs".
  int32_t stall_seconds;
} ddp_hub_request;

// Writes FOLDER/snapshots/SNAPSHOT/FILE, whole or not at all. The snapshot is the commit, or the revision if the server
// names none.
ddp_status ddp_hub_download(const ddp_hub_request *request, const char **snapshot);

// ---- Images ----

typedef enum ddp_crop { DDP_CROP_NONE, DDP_CROP_CENTER, DDP_CROP_RANDOM, DDP_CROP_RANDOM_RESIZED } ddp_crop;

// What is done to each image, in this order. Pairs of sizes are height and width, and the caller checks the values.
typedef struct ddp_image_recipe {
  bool upright;                  // Applies the EXIF orientation.
  int32_t shorter_side, size[2]; // Either resizes, unless it is 0.
  int32_t padding_before[2], padding_after[2];
  ddp_crop crop;
  int32_t crop_size[2];
  double scale[2], ratio[2]; // The ranges of a random resized crop.
  double flip_probability;
  int32_t channels;
  float mean[3], std[3];
} ddp_image_recipe;

// An image's random choices depend on the seed, the epoch and its index alone.
typedef struct ddp_image_request {
  const char *const *paths;
  const int64_t *indices;
  int64_t count, seed, epoch;
  int32_t workers;
} ddp_image_request;

typedef struct ddp_image_batch ddp_image_batch;

// A started batch is decoded in the background. Finishing gives float32 {N, C, H, W}, or fails for the first bad file.
// Release a batch whether it was finished or not.
ddp_status ddp_images_start(const ddp_image_recipe *recipe, const ddp_image_request *request, ddp_image_batch **batch);
ddp_status ddp_images_finish(ddp_image_batch *batch, const char *name, ddp_tensor **images);
void ddp_images_release(ddp_image_batch *batch);

// Both take uint8 {1 or 3, height, width}. The first gives the file's bytes as uint8 on the CPU.
ddp_status ddp_png_encode(ddp_tensor *image, ddp_tensor **bytes);
ddp_status ddp_png_write(ddp_tensor *image, const char *path);

// ---- TensorBoard's event files ----

typedef struct ddp_event_file ddp_event_file;

// Seconds since 1970.
double ddp_wall_time(void);

// Makes the folder if need be, and in it a file with a new name that ends in `suffix`.
ddp_status ddp_event_file_create(const char *folder, const char *suffix, ddp_event_file **file);

// Adds a record, whole or not at all. Readers on this host see it at once, and syncing puts it on the disk.
ddp_status ddp_event_file_append(ddp_event_file *file, const char *event, size_t bytes);
ddp_status ddp_event_file_sync(ddp_event_file *file);
void ddp_event_file_release(ddp_event_file *file);

// ---- Checkpoints ----

// From the first call on, SIGUSR1 no longer ends this process, but leaves a request.
void ddp_request_listen(void);

// From the first call on, SIGTERM leaves a request too, and only a second one ends the process.
bool ddp_request_is_pending(void);
void ddp_request_clear(void);

typedef struct ddp_random_stream {
  uint64_t key;
  uint64_t draws;
} ddp_random_stream;

// The state of LuaJIT's math.random.
typedef struct ddp_math_generator {
  uint64_t words[4];
} ddp_math_generator;

typedef enum ddp_random_sharing { DDP_RANDOM_BY_BATCH, DDP_RANDOM_SHARED, DDP_RANDOM_OWN } ddp_random_sharing;
typedef enum ddp_random_scope { DDP_RANDOM_SCRIPT, DDP_RANDOM_SOLO, DDP_RANDOM_LOCAL } ddp_random_scope;

// engine/core/random.h says what the streams are.
typedef struct ddp_random_state {
  ddp_random_stream shared, own, side, local_stream;
  ddp_math_generator math;                   // The one in use.
  ddp_math_generator side_math, script_math; // Each while it is not in use.
  uint64_t recent_own_draws;                 // Those that the shared stream has yet to skip.
  uint64_t agreed[2];                        // Digests of both generators when ranks last agreed, or were seeded.
  uint64_t local_math_start;                 // The first word that math.random had when the local stream began.
  uint32_t local_seeds;                      // How often that has begun.
  int32_t rank;
  ddp_random_sharing sharing;
  ddp_random_scope scope;
  bool follows_own_batch;
} ddp_random_state;

// The engine reads and writes the generator from now on, until it is given NULL.
void ddp_random_attach_math(ddp_math_generator *generator);
void ddp_random_note_math_seed(void);

// Draws between these leave the script's streams alone. `outer` is for the second.
void ddp_random_begin_scope(ddp_random_state *outer);
void ddp_random_end_scope(const ddp_random_state *outer);

// In a scope: draws depend on these numbers alone from here on. The second tells whether there has been one since.
void ddp_random_start_sample(int64_t seed, int64_t epoch, int64_t sample);
bool ddp_random_sample_has_drawn(void);

// A seed that is the same on every rank, also after a batch of the rank's own. It takes a draw.
int64_t ddp_random_shared_seed(void);

void ddp_random_save(ddp_random_state *state);
void ddp_random_restore(const ddp_random_state *state);

// Continues from a checkpoint. If another rank saved it, this rank's own stream is derived from that one's.
void ddp_random_resume(const ddp_random_state *state);

// A description is a JSON list of objects of strings, in a uint8 tensor. Unpacking writes each key and value with a
// NUL after it, and one more NUL after each object. `words` needs as many bytes as the tensor has.
ddp_status ddp_description_pack(const char *json, int64_t bytes, ddp_tensor **description);
ddp_status ddp_description_unpack(const ddp_tensor *description, char *words, int64_t *bytes);

// Writes two words: a hash of the elements of a contiguous tensor on the CPU.
ddp_status ddp_tensor_digest(const ddp_tensor *tensor, uint64_t *digest);

// Whether a wrapped buffer, or a wrapped parameter's gradient, is as the last exchange left it; and to declare it so.
bool ddp_replica_is_settled(const ddp_tensor *key);
void ddp_replica_settle(const ddp_tensor *key);

// ---- Profiling ----

typedef enum ddp_profile_kind {
  DDP_PROFILE_OPERATOR,
  DDP_PROFILE_BACKWARD,
  DDP_PROFILE_RANGE,
  DDP_PROFILE_COMMUNICATION, // The script stands still while data moves.
  DDP_PROFILE_WAITING,       // The script stands still, and so does the data.
  DDP_PROFILE_TRANSFER,      // A collective or a bucket, whatever the script does meanwhile.
} ddp_profile_kind;

typedef struct ddp_profile_label {
  ddp_profile_kind kind;
  const char *name, *site, *layer;
  const char *detail; // An operator's inputs, or whom a wait is for.
  const char *part;   // Which step of an operator's backward.
} ddp_profile_label;

typedef struct ddp_profile_row {
  ddp_profile_label label;
  int64_t calls, bytes;
  double seconds, own_seconds;
} ddp_profile_row;

// Times are those of ddp_time. The track is the id of a transfer's group, and otherwise -1.
typedef struct ddp_profile_event {
  double start, finish;
  int64_t bytes;
  int32_t row, track;
} ddp_profile_event;

typedef struct ddp_profile_record {
  double start, finish, cut_at;
  int64_t row_count, event_count, lost_events;
  const ddp_profile_event *events;
  bool uses_gpu;
} ddp_profile_record;

// Rows and events can be read from the stop until they are cleared.
ddp_status ddp_profile_start(int64_t most_events);
void ddp_profile_stop(ddp_profile_record *result);
const ddp_profile_row *ddp_profile_row_at(int64_t index);
void ddp_profile_clear(void);

// Names the layer of the operators that follow, or none with NULL.
void ddp_profile_set_layer(const char *name);
void ddp_profile_open_range(const char *name, const char *site);
void ddp_profile_close_range(void);

// ---- The machine ----

enum { DDP_MAX_CPUS = 1024 };

// A core is a physical one: its hardware threads count once.
typedef struct ddp_cores {
  int32_t own;    // Those that this rank may run on.
  int32_t usable; // Those of all ranks of this host, within its container's quota.
  int32_t ranks_on_host, place_on_host;
  int32_t chosen_threads;            // OMP_NUM_THREADS, or 0.
  bool is_bound_by_mpirun;           // To cores that the user did not name.
  int32_t core_of_cpu[DDP_MAX_CPUS]; // From 0 to own - 1, or -1 for a processor that is not this rank's.
} ddp_cores;

void ddp_cores_describe(ddp_cores *cores);

// What to do if mpirun's binding leaves half of the cores or more idle, or NULL. It looks at `cores` alone, and the
// text lasts until the next call.
const char *ddp_cores_advice(const ddp_cores *cores);

typedef struct ddp_machine {
  const char *mpi_version;
  const char *onednn_version;                 // NULL in a build without it.
  const char *why_no_gpu;                     // NULL where there is one.
  const char *host_transport, *gpu_transport; // The world's; each is NULL until it has one.
  int64_t memory_bytes;
} ddp_machine;

void ddp_machine_describe(ddp_machine *machine);

// The width of the terminal on which standard output ends up, also through mpirun, or 0 if it is not known to.
int ddp_terminal_columns(void);

// ---- Ranks ----

// Joins the job that the launcher started, if one did. `device` is what dist.device() gives: "cpu", "cuda", or
// NULL for a GPU where there is one.
ddp_status ddp_job_start(const char *device, double timeout_seconds);

// Leaves the job after the script ended well.
ddp_status ddp_job_finish(void);

// Ends every rank of the job with this exit code.
void ddp_job_abort(int exit_code);

// The same when the script asks for it. Unless all ranks do, it shows what each was doing.
void ddp_job_exit(int exit_code);

int ddp_job_rank(void);
int ddp_job_size(void);
int ddp_job_local_rank(void);
ddp_status ddp_job_device(const char **device);

// In solo work the world, and every group, is this process alone.
bool ddp_job_is_solo(void);
void ddp_job_set_solo(bool is_solo);

// Groups go by id, and the world's is 0. A root is a rank within its group, or the lowest that has not joined.
enum { DDP_GROUP_OF_ONE = -1, DDP_FIRST_ACTIVE = -2 };

// All ranks call it with the same ascending list, members or not.
ddp_status ddp_job_new_group(const int *ranks, int count, int64_t *id);

// What this rank has exchanged so far.
typedef struct ddp_traffic {
  int64_t collectives, transfers, bytes, messages;
} ddp_traffic;

void ddp_job_traffic(ddp_traffic *traffic);

// The host's time that gradient reductions have spent on the replica check so far.
double ddp_replica_check_seconds(void);

typedef enum ddp_combination { DDP_SUM, DDP_MEAN, DDP_MAX, DDP_MIN } ddp_combination;

// Collectives on plain data, in place; those on tensors are operators. `name` is the call that the user made.
ddp_status ddp_job_combine_number(int64_t group, const char *name, ddp_combination how, double *number);
ddp_status ddp_job_broadcast_bytes(int64_t group, const char *name, void *data, int64_t bytes, int root);

// Tells each rank's `share`, by rank; a joined rank's is 0. With their sum as `total`, the second gathers as many
// bytes.
ddp_status ddp_job_gather_shares(int64_t group, const char *name, int64_t share, int64_t *shares);
ddp_status ddp_job_gather_bytes(int64_t group, const char *name, const void *own, int64_t bytes, void *all,
                                int64_t total);

ddp_status ddp_job_barrier(int64_t group, bool in_background);

// A barrier to which ranks may come as late as they like.
ddp_status ddp_job_meet_without_deadline(int64_t group, const char *name);

// Collectives in the background have tickets from 1 up. Waiting for 0 waits for all, and reports what went wrong.
int64_t ddp_job_last_ticket(void);
bool ddp_job_is_completed(int64_t ticket);
ddp_status ddp_job_wait(int64_t ticket);

// This rank is out of data: it answers the others' collectives until all have joined, and fails if any gave up.
// `last_active` is the lowest of the ranks that made the last call.
ddp_status ddp_job_join(int64_t group, int *last_active);

// Joins after an error, without waiting. The others' next collective fails, and so does their join.
ddp_status ddp_job_give_up_join(int64_t group);

// ---- Global batches ----

// The size of the script's latest batch if that is a global one, or else DDP_OWN_BATCH.
enum { DDP_OWN_BATCH = -1 };
void ddp_batch_set_latest(int64_t global_size);
int64_t ddp_batch_global_size(void);

// What ranks tell each other of a global batch.
typedef struct ddp_batch_message {
  // Digests. Afterwards each is 0 if all ranks gave the same.
  uint32_t place, order, epoch, contents, surroundings, form;
  uint32_t flags; // Afterwards, those of all ranks.
} ddp_batch_message;

// A collective of one round. It also brings the random streams together, or fails.
ddp_status ddp_batch_exchange(ddp_batch_message *message);

// Extends a digest of 31 bits, which starts as 0. LuaJIT's compiled code misreads a result that is unsigned.
int32_t ddp_digest_bytes(uint32_t digest, const void *data, int64_t bytes);

// The memory of a contiguous tensor on the CPU, until the next operator on it.
ddp_status ddp_tensor_memory(const ddp_tensor *tensor, void **data, int64_t *bytes);

// How many collectives this process has started.
int64_t ddp_batch_collectives(void);

// How many split tensors operators have had to gather so far.
int64_t ddp_batch_gathers(void);

// ---- A prompt ----

// These bracket each line. The second waits for all ranks, and makes the collectives fail that they still call.
void ddp_job_begin_line(void);
ddp_status ddp_job_end_line(void);

// While an interrupt is pending, backward fails at its next node. Safe in a signal handler.
void ddp_interrupt_set(bool is_pending);
bool ddp_interrupt_is_pending(void);

#pragma GCC visibility pop

#endif
