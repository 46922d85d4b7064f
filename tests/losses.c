/* Native losses for the tests. */
#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

/* The sum of w[i] sin(x[i]), with w = 1 if there is no data. */
double waves(const double* x, int64_t n, void* data) {
  const double* w = data;
  double sum = 0;
  for (int64_t i = 0; i < n; ++i) sum += (w ? w[i] : 1) * sin(x[i]);
  return sum;
}

float waves_float(const float* x, int64_t n, void* data) {
  double sum = 0;
  for (int64_t i = 0; i < n; ++i) sum += sin(x[i]);
  return (float)sum;
}

/* Has a kink at 1, and an edge at 0. */
double rough(const double* x, int64_t n, void* data) {
  double sum = 0;
  for (int64_t i = 0; i < n; ++i) sum += fabs(x[i] - 1) + x[i] * sqrt(x[i]);
  return sum;
}

/* Counts its calls in data[0], and raises SIGINT at call number data[1]. Each takes 1 ms. */
double interrupting(const double* x, int64_t n, void* data) {
  _Atomic int64_t* counts = data;
  if (++counts[0] == counts[1]) raise(SIGINT);
  nanosleep(&(struct timespec){0, 1000000}, 0);
  return waves(x, n, 0);
}

/* Calls the function that `data` points to, and adds its result. */
double asking(const double* x, int64_t n, void* data) {
  return waves(x, n, 0) + 1000 * ((int (*)(void))data)();
}

/* Keeps the calls in progress in data[0]. Sets data[1] when two overlap, which it waits for. */
double meeting(const double* x, int64_t n, void* data) {
  _Atomic int64_t* state = data;
  if (++state[0] > 1) state[1] = 1;
  for (int waits = 0; waits < 100 && !state[1]; ++waits)
    nanosleep(&(struct timespec){0, 1000000}, 0);
  --state[0];
  return waves(x, n, 0);
}

/* The sum of sin(x[i]) over the three positions in data. It scribbles on the first, as it must not.
 */
double lookup(const double* x, int64_t n, void* data) {
  const int64_t* at = data;
  const double sum = sin(x[at[0]]) + sin(x[at[1]]) + sin(x[at[2]]);
  ((double*)x)[at[0]] = 0;
  return sum;
}
