/* For -Wl,--wrap=malloc,--wrap=calloc: counts allocations, and fails the one numbered FAIL_ALLOCATION. */
#include <stdio.h>
#include <stdlib.h>

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);

static int allocation_count;

static int must_fail(void)
{
    const char *failing_index = getenv("FAIL_ALLOCATION");
    return ++allocation_count == (failing_index ? atoi(failing_index) : 0);
}

void *__wrap_malloc(size_t size) { return must_fail() ? NULL : __real_malloc(size); }
void *__wrap_calloc(size_t count, size_t size) { return must_fail() ? NULL : __real_calloc(count, size); }

__attribute__((destructor)) static void print_allocation_count(void)
{
    if (getenv("COUNT_ALLOCATIONS")) fprintf(stderr, "%d\n", allocation_count);
}
