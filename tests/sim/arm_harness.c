/* Usage: bench IMAGE BYTES HOST_ARRAYS OFFSET... Runs a compiled bench to its end, on the buffers in a mapped file. */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { NOW, NEXT, MEMORIES, PLANES, EDGES, HOSTS, BUFFERS };

int64_t run(void *now, void *next, void *memories, void *planes, void *edges, void *hosts, int64_t cycles);

int macgrid_yield(void) { return 0; }

int main(int count, char **words) {
    if (count != 4 + BUFFERS) return 2;
    char *image = mmap(0, atol(words[2]), PROT_READ | PROT_WRITE, MAP_SHARED, open(words[1], O_RDWR), 0);
    if (image == MAP_FAILED) return 2;
    char *at[BUFFERS];
    for (int buffer = 0; buffer < BUFFERS; buffer++) at[buffer] = image + atol(words[4 + buffer]);
    uint64_t *hosts = (uint64_t *)at[HOSTS];
    for (int host = 0; host < atoi(words[3]); host++) hosts[2 * host] += (uint64_t)image;
    return run(at[NOW], at[NEXT], at[MEMORIES], at[PLANES], at[EDGES], hosts, 100000000) > 0;
}
