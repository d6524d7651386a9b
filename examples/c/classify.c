/* Classifies two drawn digits, once through the packed call and once through the model's typed entry.
 *
 *     vitric compile examples/digits/digits.pt2 -o digits.vitric --header digits.h
 *     cc -I. examples/c/classify.c $(pkg-config --cflags --libs vitric) -o classify
 *     ./classify digits.vitric [DEVICE]
 */

#include <stdio.h>
#include <vitric.h>

#include "digits.h"

enum { PICTURES = 2, SIDE = 8, CLASSES = 10 };

static const char *const DRAWN[SIDE][PICTURES] = {
    {"...##...", "...##..."},
    {"...##...", "..####.."},
    {"...##...", "..#..#.."},
    {"...##...", "..#..#.."},
    {"...##...", "..#..#.."},
    {"...##...", "..#..#.."},
    {"...##...", "..####.."},
    {"...##...", "...##..."},
};

/* Any model can be called like this: its arguments are an array of tagged values. */
static VitricStatus classify_packed(VitricFunction *function, const float *pixels) {
    const int64_t shape[] = {PICTURES, 1, SIDE, SIDE};
    const VitricTensor image = vitric_tensor(pixels, vitric_dtype(VITRIC_CODE_FLOAT, 32), 4, shape);
    const VitricValue argument = vitric_value_tensor(&image);
    const VitricTensor *outputs;
    VitricStatus status = vitric_call(function, &argument, 1, &outputs);
    if (status == VITRIC_STATUS_OK) {
        const int64_t *digits = (const int64_t *)outputs[0].data;
        printf("packed: %d and %d\n", (int)digits[0], (int)digits[1]);
    }
    return status;
}

/* The entry from digits.h takes plain pointers, each with its dynamic sizes. */
static VitricStatus classify_typed(VitricFunction *function, const float *pixels) {
    int64_t digits[PICTURES];
    float probabilities[PICTURES * CLASSES];
    VitricStatus status = digits_call_into(function, pixels, PICTURES, digits, PICTURES, probabilities, PICTURES);
    for (int picture = 0; status == VITRIC_STATUS_OK && picture < PICTURES; picture++) {
        printf("typed: %d, with probability %.2f\n", (int)digits[picture], probabilities[picture * CLASSES + digits[picture]]);
    }
    return status;
}

int main(int argc, char **argv) {
    if (argc < 2 || argc > 3) {
        fprintf(stderr, "usage: %s MODEL [DEVICE]\n", argv[0]);
        return 2;
    }
    float pixels[PICTURES * SIDE * SIDE];
    for (int at = 0; at < PICTURES * SIDE * SIDE; at++) {
        pixels[at] = DRAWN[at / SIDE % SIDE][at / (SIDE * SIDE)][at % SIDE] == '#';
    }

    VitricDevice *device = NULL;
    VitricModel *model = NULL;
    VitricFunction *function = NULL;
    const bool failed = vitric_device_open(argc == 3 ? argv[2] : "auto", 0, &device)
        || vitric_model_load(argv[1], device, 0, &model)
        || vitric_function_new(model, &function)
        || classify_packed(function, pixels)
        || classify_typed(function, pixels);
    if (failed) {
        fprintf(stderr, "error: %s\n", vitric_last_error());
    }
    vitric_function_free(function);
    vitric_model_free(model);
    vitric_device_free(device);
    return failed;
}
