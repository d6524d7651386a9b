/* A registered operator, and a session's seed. It takes a device, and a model of `own.scale(x, 3) + rand(2)`. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vitric.h>

#define CHECK(condition) check(condition, __LINE__)
#define SUCCEEDS(call) CHECK((call) == VITRIC_STATUS_OK)

static void check(bool holds, int line) {
    if (!holds) {
        fprintf(stderr, "line %d failed; the last error is: %s\n", line, vitric_last_error());
        exit(1);
    }
}

/* The context is what it returns. */
static int scale(const VitricOperatorCall *call, void *context) {
    CHECK(call->input_count == 1 && call->output_count == 1 && strstr(call->arguments, "3"));
    const float *x = call->inputs[0].data;
    float *y = call->outputs[0].data;
    for (int64_t at = 0; at < call->inputs[0].shape[0]; at++) {
        y[at] = 3 * x[at];
    }
    return *(int *)context;
}

int main(int count, char **words) {
    VitricDevice *device;
    VitricModel *model;
    VitricSession *session;
    VitricFunction *function;
    int status = 0;
    CHECK(count == 3);
    SUCCEEDS(vitric_device_open(words[1], 0, &device));
    CHECK(vitric_model_load(words[2], device, 0, &model) == VITRIC_STATUS_UNSUPPORTED);
    SUCCEEDS(vitric_register_operator("own.scale", scale, &status));
    SUCCEEDS(vitric_model_load(words[2], device, 0, &model));
    SUCCEEDS(vitric_session_new(model, &session));
    SUCCEEDS(vitric_session_function(session, "model", &function));

    const float values[] = {1, 2};
    const int64_t shape[] = {2};
    const VitricTensor x = vitric_tensor(values, vitric_dtype(VITRIC_CODE_FLOAT, 32), 1, shape), *outputs;
    const VitricValue argument = vitric_value_tensor(&x);
    const uint64_t seeds[] = {7, 8, 7};
    float last[3];
    for (int at = 0; at < 3; at++) {
        SUCCEEDS(vitric_session_seed(session, seeds[at]));
        SUCCEEDS(vitric_call(function, &argument, 1, &outputs));
        last[at] = ((const float *)outputs[0].data)[1];
        CHECK(last[at] >= 6 && last[at] <= 7);
    }
    CHECK(last[0] == last[2] && last[0] != last[1]);
    status = 5;
    CHECK(vitric_call(function, &argument, 1, &outputs) != VITRIC_STATUS_OK && strstr(vitric_last_error(), "returned 5"));

    SUCCEEDS(vitric_register_operator("own.scale", NULL, NULL));
    vitric_function_free(function);
    vitric_session_free(session);
    vitric_model_free(model);
    vitric_device_free(device);
    return 0;
}
