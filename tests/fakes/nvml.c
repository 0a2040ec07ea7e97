/* A fake libnvidia-ml.so.1, for the real pynvml.
 *
 * FAKE_NVML_GPUS     how many GPUs there are
 * FAKE_NVML_STATE    a folder. UUID.busy in it makes that GPU 90% busy; UUID.lost, UUID.hot and UUID.shared likewise.
 * FAKE_NVML_LACKS    metrics that answer NotSupported, such as "power energy"
 * FAKE_NVML_INIT     the error code of nvmlInit
 * FAKE_NVML_MIXED    GPU 1 is another model
 * FAKE_NVML_COUNTER  watts by the energy counter (the power sensor always says 200)
 * FAKE_NVML_NODE_STEP  under Slurm, the GPUs of node n2 are numbered from here (100) in their UUIDs
 * With -DOLD, the symbols of newer drivers are left out.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define UUID "GPU-%08lx-0000-0000-0000-%012ld"
#define MIB (1ULL << 20)
#define METRIC(name) if (is(gpu, "lost")) return 15; if (strstr(text("FAKE_NVML_LACKS"), name)) return 3;
typedef long Gpu; /* Its index plus one, since a handle is not null. */
typedef unsigned long long Big;

static const char *text(const char *name) { return getenv(name) ? getenv(name) : ""; }
static void uuid(Gpu gpu, char *out) {
    if (!strcmp(text("SLURMD_NODENAME"), "n2")) gpu += *text("FAKE_NVML_NODE_STEP") ? atoi(text("FAKE_NVML_NODE_STEP")) : 100;
    sprintf(out, UUID, 0xa0000000 + gpu - 1, gpu - 1);
}
static int is(Gpu gpu, const char *state) {
    char id[64], path[4096];
    uuid(gpu, id);
    snprintf(path, sizeof path, "%s/%s.%s", text("FAKE_NVML_STATE"), id, state);
    return access(path, F_OK) == 0;
}

int nvmlInitWithFlags(unsigned flags) { return atoi(text("FAKE_NVML_INIT")); }
int nvmlShutdown(void) { return 0; }
const char *nvmlErrorString(int code) { return "fake error"; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { strcpy(out, "999.99"); return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = atoi(text("FAKE_NVML_GPUS")); return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu *gpu) { *gpu = index + 1; return 0; }
int nvmlDeviceGetUUID(Gpu gpu, char *out, unsigned size) { uuid(gpu, out); return 0; }
int nvmlDeviceGetHandleByUUID(const char *wanted, Gpu *gpu) {
    char id[64];
    for (*gpu = 1; *gpu <= atoi(text("FAKE_NVML_GPUS")); ++*gpu)
        if (uuid(*gpu, id), !strcmp(id, wanted)) return 0;
    return 6;
}
int nvmlDeviceGetName(Gpu gpu, char *out, unsigned size) {
    strcpy(out, gpu == 2 && *text("FAKE_NVML_MIXED") ? "Other Fake GPU" : "Fake GPU");
    return 0;
}
int nvmlDeviceGetUtilizationRates(Gpu gpu, unsigned *out) { METRIC("util") out[0] = out[1] = 90 * is(gpu, "busy"); return 0; }
int nvmlDeviceGetMemoryInfo(Gpu gpu, Big *out) { METRIC("memory") out[0] = 16384 * MIB; out[2] = 1500 * MIB; return 0; }
int nvmlDeviceGetPowerUsage(Gpu gpu, unsigned *mw) { METRIC("power") *mw = 200000; return 0; }
int nvmlDeviceGetTemperature(Gpu gpu, int sensor, unsigned *out) { METRIC("temperature") *out = 60 + gpu - 1; return 0; }
int nvmlDeviceGetClockInfo(Gpu gpu, int type, unsigned *out) { METRIC("clock") *out = 1400; return 0; }
int nvmlDeviceGetCurrentClocksThrottleReasons(Gpu gpu, Big *out) { METRIC("reasons") *out = 0x40 * is(gpu, "hot"); return 0; }

#ifndef OLD
int nvmlDeviceGetMemoryInfo_v2(Gpu gpu, Big *out) { METRIC("memory") out[1] = 16384 * MIB; out[4] = 1000 * MIB; return 0; }
int nvmlDeviceGetCurrentClocksEventReasons(Gpu gpu, Big *out) { return nvmlDeviceGetCurrentClocksThrottleReasons(gpu, out); }
int nvmlDeviceGetTotalEnergyConsumption(Gpu gpu, Big *mj) {
    METRIC("energy")
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *mj = (now.tv_sec * 1e3 + now.tv_nsec / 1e6) * (*text("FAKE_NVML_COUNTER") ? atoi(text("FAKE_NVML_COUNTER")) : 200);
    return 0;
}
int nvmlDeviceGetComputeRunningProcesses_v3(Gpu gpu, unsigned *count, unsigned *processes) {
    METRIC("processes")
    unsigned room = *count;
    *count = is(gpu, "shared");
    if (room < *count) return 7;
    if (*count) processes[0] = 4242;
    return 0;
}
#endif
