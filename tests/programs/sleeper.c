/* Naps often and sleeps seldom, and prints how many nanoseconds each took in all. */
#include <stdio.h>
#include <time.h>

static long long now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static inline __attribute__((always_inline)) long long wait_for(int times, long nanoseconds)
{
    long long start = now();
    while (times--)
        nanosleep(&(struct timespec){.tv_nsec = nanoseconds}, NULL);
    return now() - start;
}

__attribute__((noinline)) long long nap(void) { return wait_for(100, 100000); }

__attribute__((noinline)) long long doze(void) { return wait_for(3, 200000000); }

int main(int count, char **words)
{
    FILE *out = fopen(words[count - 1], "w");
    long long napped = nap(), dozed = doze();
    fprintf(out, "%lld %lld\n", napped, dozed);
}
