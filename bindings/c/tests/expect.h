// What the test programs share.

#include <graphrun.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) \
    if (!(condition)) { \
        fprintf(stderr, "%s:%d: not true: %s\nthe last error: %s\n", __FILE__, __LINE__, #condition, graphrun_last_error()); \
        exit(1); \
    }
#define SUCCEEDS(call) EXPECT((call) == GRAPHRUN_STATUS_OK)
#define FAILS(call, status, words) EXPECT((call) == GRAPHRUN_STATUS_##status && strstr(graphrun_last_error(), words) != NULL)
