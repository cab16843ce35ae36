// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Timing XDP programs with BPF_PROG_TEST_RUN. */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <math.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "bench.h"

enum { ANY_VERDICT = 255 };

/* Loads driver.bpf.o with room for `count` frames, and maps them at *pool. It lasts as long as the process. */
struct bpf_object *open_driver(const char *path, u32 count, u8 **pool)
{
	struct bpf_object *driver = bpf_object__open(path);
	struct bpf_map *map = driver ? bpf_object__find_map_by_name(driver, "pool") : NULL;

	if (!map || bpf_map__set_max_entries(map, count) || bpf_object__load(driver))
		return NULL;
	*pool = mmap(NULL, (size_t)count * POOL_ENTRY_LEN, PROT_WRITE, MAP_SHARED, bpf_map__fd(map), 0);
	return *pool == MAP_FAILED ? NULL : driver;
}

static double time_program(int program, const struct workload *work, u32 repeat, u32 verdict)
{
	LIBBPF_OPTS(bpf_test_run_opts, run, .data_in = work->frame, .data_size_in = work->len, .repeat = repeat);

	return bpf_prog_test_run_opts(program, &run) || (verdict != ANY_VERDICT && run.retval != verdict) ?
		       -1.0 :
		       run.duration;
}

double time_driven(struct bpf_object *driver, int program, const struct workload *work, u32 repeat, u32 verdict)
{
	const u32 zero = 0;

	if (bpf_map_update_elem(bpf_object__find_map_fd_by_name(driver, "target"), &zero, &program, BPF_ANY))
		return -1;
	return time_program(bpf_program__fd(bpf_object__find_program_by_name(driver, "drive")), work, repeat, verdict);
}

struct runner {
	pthread_t thread;
	pthread_barrier_t *start;
	const struct workload *work;
	int program;
	u32 repeat;
	double began, ended;
	bool failed;
};

static void *run(void *argument)
{
	struct runner *runner = argument;

	pthread_barrier_wait(runner->start);
	runner->began = now();
	runner->failed = time_program(runner->program, runner->work, runner->repeat, XDP_PASS) < 0;
	runner->ended = now();
	return NULL;
}

/* Runs the program on these CPUs at once. The clock runs from the first start to the last end. */
double time_on_cpus(int program, const struct workload *work, u32 repeat, const int *cpus, int count)
{
	struct runner runners[count];
	pthread_barrier_t start;
	bool failed = false;
	double began = INFINITY, ended = 0;

	pthread_barrier_init(&start, NULL, count);
	for (int i = 0; i < count; i++) {
		pthread_attr_t attributes;
		cpu_set_t cpu;

		CPU_ZERO(&cpu);
		CPU_SET(cpus[i], &cpu);
		pthread_attr_init(&attributes);
		pthread_attr_setaffinity_np(&attributes, sizeof(cpu), &cpu);
		runners[i] = (struct runner){ .start = &start, .work = work, .program = program, .repeat = repeat };
		pthread_create(&runners[i].thread, &attributes, run, &runners[i]);
		pthread_attr_destroy(&attributes);
	}
	for (int i = 0; i < count; i++) {
		pthread_join(runners[i].thread, NULL);
		failed |= runners[i].failed;
		began = MIN(began, runners[i].began);
		ended = MAX(ended, runners[i].ended);
	}
	pthread_barrier_destroy(&start);
	return failed ? -1 : (ended - began) / repeat / count;
}
