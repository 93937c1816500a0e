package infra

import (
	"context"
	"slices"
	"testing"
	"time"

	"cleat/internal/graph"
	"cleat/internal/sim"
)

// criticalPath is the longest chain of tasks that need each other or share a parent, given how long each took.
func criticalPath(tasks []graph.Task, events []graph.Event) (longest time.Duration) {
	ends, parentEnds := map[string]time.Duration{}, map[string]time.Duration{}
	for _, event := range events { // in the order in which they ended
		if !event.Done {
			continue
		}
		task, _ := find(tasks, func(task graph.Task) bool { return task.Name == event.Task })
		start := parentEnds[task.Parent]
		for _, need := range task.Needs {
			start = max(start, ends[need])
		}
		if ends[task.Name] = start + event.Took; task.Parent != "" {
			parentEnds[task.Parent] = ends[task.Name]
		}
		longest = max(longest, ends[task.Name])
	}
	return longest
}

// inWaves starts all tasks that are ready, without a limit, and waits for the slowest before it looks again.
func inWaves(ctx context.Context, tasks []graph.Task, report func(graph.Event)) error {
	for len(tasks) > 0 {
		var wave, rest []graph.Task
		for _, task := range tasks {
			if slices.ContainsFunc(tasks, func(other graph.Task) bool { return slices.Contains(task.Needs, other.Name) }) {
				rest = append(rest, task)
			} else {
				wave = append(wave, task)
			}
		}
		if err := graph.Run(ctx, wave, len(wave), report); err != nil {
			return err
		}
		tasks = rest
	}
	return nil
}

// BenchmarkBuild builds 3 + 3 servers in real time, with delays like those of a public cloud.
func BenchmarkBuild(b *testing.B) {
	options := sim.Options{
		Latency: sim.Latency{Read: 150 * time.Millisecond, Write: 800 * time.Millisecond},
		Durations: sim.Durations{
			LoadBalancerCreate: 60 * time.Second, LoadBalancerChange: 3 * time.Second, ServerBoot: 30 * time.Second,
		},
	}
	for _, name := range []string{"graph", "waves"} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				s := newScene(b, sim.New(options), b.TempDir()).create()
				s.ok(s.with(b.Context(), func(ctx context.Context, p *Provisioner) error {
					start := time.Now()
					plan, _, err := planBuild(ctx, p, "")
					s.ok(err)
					b.ReportMetric(time.Since(start).Seconds(), "plan-s")
					tasks := p.tasks(plan)
					if name == "graph" {
						s.ok(p.run(ctx, plan))
					} else {
						plan.steps = nil
						s.ok(p.run(ctx, plan)) // stores the record
						s.ok(inWaves(ctx, tasks, p.report))
					}
					wall, path := time.Since(start).Seconds(), criticalPath(tasks, s.events).Seconds()
					b.ReportMetric(wall, "wall-s")
					if name == "graph" {
						b.ReportMetric(path, "critical-path-s")
						b.ReportMetric(wall/path, "wall/path")
					}
					return nil
				}))
				same(b, "servers", s.resourceCounts()["server"], 6)
			}
		})
	}
}
