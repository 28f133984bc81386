// Switching between stacks: in a few instructions on x86-64, and through the far slower ucontext elsewhere.
#ifndef DDP_EMULATOR_RUNTIME_FIBERS_H
#define DDP_EMULATOR_RUNTIME_FIBERS_H

#include <cstddef>

#if defined(__x86_64__) && !defined(DDP_EMULATOR_PORTABLE_FIBERS)

extern "C" void emulator_switch_stacks(void **saved, void *next);
asm(R"(
  .pushsection .text
  .type emulator_switch_stacks, @function
emulator_switch_stacks:
  .irp register, rbp, rbx, r12, r13, r14, r15
  push %\register
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp register, r15, r14, r13, r12, rbx, rbp
  pop %\register
  .endr
  ret
  .popsection
)");

struct Fiber {
  void *stack_pointer;

  // `entry` must never return. It starts as if it had been called from address 0, with the saved registers below.
  void prepare(char *stack, size_t bytes, void (*entry)()) {
    auto **top = (void **)(stack + bytes);
    top[-1] = nullptr;
    top[-2] = (void *)entry;
    stack_pointer = top - 8;
  }

  void switch_to(Fiber &next) { emulator_switch_stacks(&stack_pointer, next.stack_pointer); }
};

#else
#include <ucontext.h>

struct Fiber {
  ucontext_t context;

  void prepare(char *stack, size_t bytes, void (*entry)()) {
    getcontext(&context);
    context.uc_stack.ss_sp = stack;
    context.uc_stack.ss_size = bytes;
    makecontext(&context, entry, 0);
  }

  void switch_to(Fiber &next) { swapcontext(&context, &next.context); }
};

#endif

#endif
