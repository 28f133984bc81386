#include "cli/options.h"

#include <getopt.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "cli/rank.h"
#include "ddp.h"

enum { MAX_COUNT = 1024, EXIT_USAGE = 2, SELF_TEST_TIMEOUT_SECONDS = 120, MOST_FAMILY_BYTES = 512 };
enum { OPTION_THREADS = 256, OPTION_TIMEOUT, OPTION_DEVICE, OPTION_DOCTOR, OPTION_SELF_TEST };

static const struct option LONG_OPTIONS[] = {
    {"threads", required_argument, NULL, OPTION_THREADS},
    {"timeout", required_argument, NULL, OPTION_TIMEOUT},
    {"device", required_argument, NULL, OPTION_DEVICE},
    {"doctor", no_argument, NULL, OPTION_DOCTOR},
    {"self-test", optional_argument, NULL, OPTION_SELF_TEST},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'v'},
    {NULL, 0, NULL, 0},
};

void print_usage(FILE *stream) {
  fprintf(
      stream,
      "usage: ddp-lua [OPTION...] [SCRIPT [ARG...]]\n"
      "       mpirun -np RANKS ddp-lua [OPTION...] SCRIPT [ARG...]\n"
      "\n"
      "Runs a Lua script with the ddp library. Without SCRIPT or -e, it opens a prompt on a terminal,\n"
      "and otherwise runs standard input, as it does for the name -.\n"
      "\n"
      "  -n RANKS           run on this many ranks of this machine, each on its share of the cores\n"
      "  -e CODE            run CODE before the script\n"
      "  -i                 open a prompt after the script; each line runs on every rank\n"
      "  --threads N        threads a rank (default: OMP_NUM_THREADS, or the rank's share of the cores)\n"
      "  --device cpu|cuda  what dist.device() gives (default: a GPU where there is one)\n"
      "  --timeout SECONDS  how long a rank waits for the others (default: %d)\n"
      "  --doctor           report on this machine, or with -n or mpirun on a job, and on what looks wrong\n"
      "  --self-test        with --doctor: compare the GPU with the CPU; --self-test=LIST picks families of checks\n"
      "  -h, --help         print this text\n"
      "  -v, --version      print the version\n",
      DEFAULT_TIMEOUT_SECONDS);
}

void exit_with_usage_error(const char *format, ...) {
  va_list values;
  va_start(values, format);
  fputs("ddp-lua: ", stderr);
  vfprintf(stderr, format, values);
  fputs("\n", stderr);
  va_end(values);
  exit(EXIT_USAGE);
}

static int parse_count(const char *option, const char *text) {
  char *end = NULL;
  long count = strtol(text, &end, 10);
  if (*end || count < 1 || count > MAX_COUNT) {
    exit_with_usage_error("%s takes a whole number from 1 to %d, not \"%s\"", option, MAX_COUNT, text);
  }
  return (int)count;
}

static double parse_timeout(const char *text) {
  char *end = NULL;
  double seconds = strtod(text, &end);
  if (*end || !isfinite(seconds) || seconds <= 0) {
    exit_with_usage_error("--timeout takes a positive number of seconds, not \"%s\"", text);
  }
  return seconds;
}

static const char *parse_device(const char *text) {
  if (strcmp(text, "cpu") != 0 && strcmp(text, "cuda") != 0) {
    exit_with_usage_error("--device takes cpu or cuda, not \"%s\"", text);
  }
  return text;
}

static const char *parse_families(const char *text) {
  if (!*text || text[strspn(text, "abcdefghijklmnopqrstuvwxyz,")] || strlen(text) > MOST_FAMILY_BYTES) {
    exit_with_usage_error("--self-test= takes families of checks, such as matmul,attention, not \"%s\"", text);
  }
  return text;
}

// `families` is NULL without --self-test, and empty for all of them.
static void finish_options(Options *options, bool calls_doctor, const char *families) {
  if (options->timeout_seconds == 0) {
    options->timeout_seconds = families ? SELF_TEST_TIMEOUT_SECONDS : DEFAULT_TIMEOUT_SECONDS;
  }
  if (families) {
    static char code[2 * MOST_FAMILY_BYTES];
    (void)snprintf(code, sizeof code, "require('ddp.tools.doctor.self_test').run('%s', %g)", families,
                   options->timeout_seconds);
    options->chunks[options->chunk_count++] = code;
  } else if (calls_doctor) {
    options->chunks[options->chunk_count++] = "require('ddp.tools.doctor').run()";
  }
}

Options parse_options(int word_count, char **words) {
  bool calls_doctor = false;
  const char *families = NULL;
  Options options = {.words = words, .word_count = word_count};
  options.chunks = calloc(word_count, sizeof *options.chunks);
  if (!options.chunks) {
    exit_with_usage_error("out of memory");
  }
  for (;;) {
    const char *word = words[optind];
    // "+" stops at the script's name, and ":" tells a missing value from an unknown option.
    switch (getopt_long(word_count, words, "+:n:e:ihv", LONG_OPTIONS, NULL)) {
    case -1:
      options.script = optind < word_count ? optind : 0;
      finish_options(&options, calls_doctor, families);
      return options;
    case 'n':
      options.ranks = parse_count("-n", optarg);
      break;
    case 'e':
      options.chunks[options.chunk_count++] = optarg;
      break;
    case 'i':
      options.opens_prompt = true;
      break;
    case OPTION_THREADS:
      options.threads = parse_count("--threads", optarg);
      break;
    case OPTION_TIMEOUT:
      options.timeout_seconds = parse_timeout(optarg);
      break;
    case OPTION_DEVICE:
      options.device = parse_device(optarg);
      break;
    case OPTION_DOCTOR:
      calls_doctor = true;
      break;
    case OPTION_SELF_TEST:
      families = strchr(word, '=') ? parse_families(optarg) : "";
      break;
    case 'h':
      print_usage(stdout);
      exit(EXIT_SUCCESS);
    case 'v':
      printf("ddp-lua %s\n", ddp_version());
      exit(EXIT_SUCCESS);
    case ':':
      exit_with_usage_error("%s needs a value; see ddp-lua --help", word);
    default:
      exit_with_usage_error("unknown option %s; see ddp-lua --help", word);
    }
  }
}

const char *script_name(const Options *options) {
  if (options->script) {
    return options->words[options->script];
  }
  return options->chunk_count || options->opens_prompt ? NULL : "-";
}
