// Fiber: a stack that can be left and resumed.
//
// x86-64 Linux has a hand-written switch. Elsewhere, or with PORTABLE_FIBERS, it is ucontext, which
// is many times slower because it saves the signal mask by a system call.
#pragma once
#define _XOPEN_SOURCE 700
#define _DEFAULT_SOURCE 1
#define _DARWIN_C_SOURCE
#include <stddef.h>

#if defined(__x86_64__) && defined(__linux__) && !defined(PORTABLE_FIBERS)

extern "C" __attribute__((visibility("hidden"))) void switch_stack(void** save, void* resume);
asm(R"(
  .pushsection .text
  .globl switch_stack
  .hidden switch_stack
switch_stack:
  pushq %rbx; pushq %rbp; pushq %r12; pushq %r13; pushq %r14; pushq %r15
  movq %rsp, (%rdi)
  movq %rsi, %rsp
  popq %r15; popq %r14; popq %r13; popq %r12; popq %rbp; popq %rbx
  ret
  .popsection
)");

class Fiber {
 public:
  // Lays out the stack as if switch_stack had been called just before `body`, which never returns.
  void start(char* stack, size_t size, void (*body)()) {
    constexpr int SAVED_REGISTERS = 6;
    void** return_address = reinterpret_cast<void**>(stack + size) - 2;  // aligned for the ABI
    *return_address = reinterpret_cast<void*>(body);
    top = return_address - SAVED_REGISTERS;
  }

  void switch_to(Fiber& other) { switch_stack(&top, other.top); }

 private:
  void* top;
};

#else
#include <ucontext.h>

class Fiber {
 public:
  void start(char* stack, size_t size, void (*body)()) {
    getcontext(&context);
    context.uc_stack.ss_sp = stack;
    context.uc_stack.ss_size = size;
    makecontext(&context, body, 0);
  }

  void switch_to(Fiber& other) { swapcontext(&context, &other.context); }

 private:
  ucontext_t context;
};

#endif
