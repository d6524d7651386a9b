/* Times the checked call of the model add.vitric, from C. */

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "add.h"

enum { ROUNDS = 9, CALLS = 50000 };

static VitricFunction *function;
static const float X[4] = {1, 2, 3, 4}, Y[4] = {5, 6, 7, 8};

static void check(VitricStatus status) {
    if (status != VITRIC_STATUS_OK) {
        fprintf(stderr, "error: %s\n", vitric_last_error());
        exit(1);
    }
}

static float packed(void) {
    const int64_t shape[] = {4};
    const VitricDType f32 = vitric_dtype(VITRIC_CODE_FLOAT, 32);
    const VitricTensor x = vitric_tensor(X, f32, 1, shape), y = vitric_tensor(Y, f32, 1, shape), *outputs;
    const VitricValue arguments[] = {vitric_value_tensor(&x), vitric_value_tensor(&y)};
    check(vitric_call(function, arguments, 2, &outputs));
    return ((const float *)outputs[0].data)[3];
}

static float typed(void) {
    float sum[4];
    check(add_call_into(function, X, 4, Y, 4, sum, 4));
    return sum[3];
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void report(const char *name, float (*call)(void)) {
    double times[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        const double start = seconds();
        for (int at = 0; at < CALLS; at++) {
            if (call() != X[3] + Y[3]) abort();
        }
        times[round] = (seconds() - start) / CALLS * 1e6;
    }
    qsort(times, ROUNDS, sizeof *times, ascending);
    printf("%-34s %.2f us\n", name, times[ROUNDS / 2]);
}

int main(void) {
    VitricDevice *device;
    VitricModel *model;
    check(vitric_device_open("cpu", 0, &device));
    check(vitric_model_load("add.vitric", device, 0, &model));
    check(vitric_function_new(model, &function));
    report("C, vitric_call", packed);
    report("C, typed entry into own memory", typed);
    vitric_function_free(function);
    vitric_model_free(model);
    vitric_device_free(device);
    return 0;
}
