// Runs the kernel that scans PyTorch's tensors as the observer launches it, and prints what it posts. Also valid HIP.
#include <cmath>
#include <cstdio>
#include <cstring>
#ifdef __HIP__
#include <hip/hip_runtime.h>
#define GPU(name) hip##name
#else
#define GPU(name) cuda##name
#endif
#include "scan.h"

enum { COUNT = 5003, ROW = 100 };
const Format FLOAT = {0x7F800000, 0x7F7FFFFF, 0, 0, 0x7F800000, 0x00800000, 0x80000000, 4};

int main() {
    float *clean, *bad;
    Slot *posted;
    if (GPU(MallocManaged)(&clean, 4 * COUNT) || GPU(MallocManaged)(&bad, 4 * COUNT)) return 1;
    if (GPU(MallocManaged)(&posted, 3 * sizeof(Slot))) return 1;
    for (int at = 0; at < COUNT; at++) clean[at] = bad[at] = 3e38f;
    bad[7] = bad[COUNT - 1] = NAN, bad[2 * ROW + 1] = INFINITY, bad[4050] = -INFINITY;
    Span whole = {(char *)bad, COUNT, 1, {COUNT}, {4}, FLOAT};
    Span columns = {(char *)bad, 600, 2, {12, 50}, {4, 4 * ROW}, FLOAT};
    Word serial = 0;
    for (float *output : {bad, clean, bad}) {
        posted[0] = posted[1] = posted[2] = {};
        Span result = whole;
        result.start = (char *)output;
        laneprobe_scan<<<dim3(3, 1), THREADS>>>(Job{posted, ++serial, 0, 0, 1, 0, {result}});
        laneprobe_scan<<<dim3(2, 2), THREADS>>>(Job{posted, serial, 1, 0, 0, 1, {whole, columns}});
        laneprobe_scan<<<dim3(2, 1), THREADS>>>(Job{posted, serial, 2, 2, 1, 0, {result, whole, columns}, 2});
        if (GPU(DeviceSynchronize)()) return 1;
        // One launch with late spans gives what the two do.
        if (!posted[2].progress || memcmp(posted[2].tallies[0], posted[0].tallies[0], sizeof(Word[TALLY_WORDS])) ||
            memcmp(posted[2].tallies[1], posted[1].tallies[0], sizeof(Word[2][TALLY_WORDS])))
            return 2;
        printf("finished %llu %llu:", posted[0].progress, posted[1].progress);
        for (Word *tally : {posted[0].tallies[0], posted[1].tallies[1]}) {
            printf(" %llu NaNs, %llu inf, %llu -inf", tally[NANS], tally[POSITIVE], tally[NEGATIVE]);
            if (tally[NANS]) printf(", from %llu to %llu", (~tally[FIRST_NAN] - 1) / 4, (tally[LAST_NAN] - 1) / 4);
            printf(";");
        }
        printf("\n");
    }
}
