// Stands in for NVRTC with the host's compiler. If DDP_EMULATOR_NVRTC names the real library, that must accept each
// program too, without a warning.
#include "nvrtc.h"

#include <algorithm>
#include <dlfcn.h>
#include <fcntl.h>
#include <filesystem>
#include <fstream>
#include <spawn.h>
#include <sstream>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

#include "runtime/emulator.h"
#include "runtime/images.h"

using namespace emulator;
using std::filesystem::path;

struct NvrtcProgram {
  std::string source, name, log, image;
  std::vector<std::string> headers, header_names;
  bool is_ptx;
};

// It lacks 86 and 89, so that such a GPU gets PTX.
static const int ARCHITECTURES[] = {75, 80, 90};

const char *nvrtcGetErrorString(nvrtcResult result) {
  return result == NVRTC_SUCCESS                ? "NVRTC_SUCCESS"
         : result == NVRTC_ERROR_COMPILATION    ? "NVRTC_ERROR_COMPILATION"
         : result == NVRTC_ERROR_INVALID_OPTION ? "NVRTC_ERROR_INVALID_OPTION"
                                                : "NVRTC_ERROR_INVALID_INPUT";
}

nvrtcResult nvrtcVersion(int *major, int *minor) {
  *major = *minor = 0;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetNumSupportedArchs(int *count) {
  *count = (int)std::size(ARCHITECTURES);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *architectures) {
  std::copy(std::begin(ARCHITECTURES), std::end(ARCHITECTURES), architectures);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *name, int header_count,
                               const char *const *headers, const char *const *header_names) {
  *program = new NvrtcProgram{
      source, name, "", "", {headers, headers + header_count}, {header_names, header_names + header_count}, false};
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program) {
  delete *program;
  *program = nullptr;
  return NVRTC_SUCCESS;
}

static std::vector<const char *> pointers_to(const std::vector<std::string> &texts) {
  std::vector<const char *> pointers(texts.size());
  std::transform(texts.begin(), texts.end(), pointers.begin(), [](const std::string &text) { return text.c_str(); });
  return pointers;
}

static bool real_one_accepts(NvrtcProgram &program, const char *file, int option_count, const char *const *options) {
  static void *const library = dlopen(file, RTLD_LAZY | RTLD_LOCAL);
  if (!library) {
    fault("DDP_EMULATOR_NVRTC cannot be loaded: %s", dlerror());
  }
#define REAL(call) ((decltype(&call))dlsym(library, #call))
  nvrtcProgram real = nullptr;
  size_t log_bytes = 0, image_bytes = 0;
  REAL(nvrtcCreateProgram)
  (&real, program.source.c_str(), program.name.c_str(), (int)program.headers.size(),
   pointers_to(program.headers).data(), pointers_to(program.header_names).data());
  nvrtcResult status = REAL(nvrtcCompileProgram)(real, option_count, options);
  (program.is_ptx ? REAL(nvrtcGetPTXSize) : REAL(nvrtcGetCUBINSize))(real, &image_bytes);
  REAL(nvrtcGetProgramLogSize)(real, &log_bytes);
  program.log.resize(log_bytes);
  REAL(nvrtcGetProgramLog)(real, program.log.data());
  REAL(nvrtcDestroyProgram)(&real);
  return status == NVRTC_SUCCESS && image_bytes > 1 && log_bytes <= 1;
}

static std::string contents_of(const path &file) {
  std::ostringstream contents;
  contents << std::ifstream(file, std::ios::binary).rdbuf();
  return contents.str();
}

// The first name after __global__ that opens a bracket and is no attribute.
static std::string kernel_name(const std::string &source) {
  for (size_t end = source.find("__global__"); (end = source.find('(', end + 1)) != std::string::npos;) {
    size_t start = source.rfind(' ', end) + 1;
    if (source[start] != '_') {
      return source.substr(start, end - start);
    }
  }
  return "";
}

static bool run_compiler(const path &folder, const std::string &name, bool may_fuse) {
  std::vector<std::string> words = {EMULATOR_COMPILER_COMMAND};
  words.insert(words.end(), {"-iquote", folder, "-xc++", folder / name, "-o", folder / "image"});
  if (may_fuse && __builtin_cpu_supports("fma")) {
    words.insert(words.end(), {"-mfma", "-ffp-contract=fast", "-O2"});
  }
  std::vector<const char *> arguments = pointers_to(words);
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, (folder / "log").c_str(), O_WRONLY | O_CREAT, S_IRWXU);
  pid_t child = 0;
  int status = posix_spawn(&child, arguments[0], &actions, nullptr, (char **)arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  while (status == 0 && waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status == 0;
}

static bool compile_for_host(NvrtcProgram &program, int architecture, bool may_fuse) {
  std::string pattern = std::filesystem::temp_directory_path() / "ddp-nvrtc-XXXXXX";
  if (!mkdtemp(pattern.data())) {
    fault("%s cannot be made", pattern.c_str());
  }
  path folder = pattern;
  for (size_t i = 0; i < program.headers.size(); i++) {
    create_directories((folder / program.header_names[i]).parent_path());
    std::ofstream(folder / program.header_names[i]) << program.headers[i];
  }
  std::ofstream(folder / program.name) << program.source << "DESCRIBE_KERNEL(" << kernel_name(program.source) << ")\n";
  bool has_succeeded = run_compiler(folder, program.name, may_fuse);
  std::string library = contents_of(folder / "image");
  ImageHeader header = {ImageHeader::MAGIC, library.size(), architecture, program.is_ptx};
  program.image = std::string((const char *)&header, sizeof header) + library;
  program.log = contents_of(folder / "log");
  remove_all(folder);
  return has_succeeded;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int option_count, const char *const *options) {
  int architecture = 0;
  bool may_fuse = true;
  for (int i = 0; i < option_count; i++) {
    std::string option = options[i];
    may_fuse &= option != "--fmad=false";
    if (option.rfind("--gpu-architecture=", 0) == 0) {
      program->is_ptx = option.find("=compute_") != std::string::npos;
      architecture = std::stoi(option.substr(option.find('_') + 1));
    }
  }
  if (std::count(std::begin(ARCHITECTURES), std::end(ARCHITECTURES), architecture) == 0) {
    return NVRTC_ERROR_INVALID_OPTION;
  }
  const char *real = getenv("DDP_EMULATOR_NVRTC");
  bool has_compiled = !is_told_to_refuse("kernels") &&
                      (!real || !real[0] || real_one_accepts(*program, real, option_count, options)) &&
                      compile_for_host(*program, architecture, may_fuse);
  return has_compiled ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

#define DEFINE_OUTPUT(name, text, is_there) \
  nvrtcResult nvrtcGet##name##Size(nvrtcProgram program, size_t *bytes) { \
    *bytes = (is_there) ? program->text.size() + 1 : 0; \
    return NVRTC_SUCCESS; \
  } \
  nvrtcResult nvrtcGet##name(nvrtcProgram program, char *output) { \
    memcpy(output, program->text.c_str(), program->text.size() + 1); \
    return NVRTC_SUCCESS; \
  }
DEFINE_OUTPUT(ProgramLog, log, true)
DEFINE_OUTPUT(CUBIN, image, !program->is_ptx)
DEFINE_OUTPUT(PTX, image, program->is_ptx)
