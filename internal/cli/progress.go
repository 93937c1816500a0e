package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"cleat/internal/graph"
	"cleat/internal/table"
)

// progress shows tasks as they start and end. On a terminal those that run are redrawn below those that have ended.
type progress struct {
	w io.Writer
	// size returns that of the terminal. It is nil if the output is no terminal.
	size func() (columns, rows int)
	stop func()

	mu      sync.Mutex
	running []runningTask
	// drawn is how many lines of running tasks are on the screen.
	drawn int
}

type runningTask struct {
	name  string
	since time.Time
}

func newProgress(w io.Writer) *progress {
	descriptor, ok := terminalOf(w)
	if !ok {
		return &progress{w: w, stop: func() {}}
	}
	return newLiveProgress(w, func() (int, int) {
		columns, rows, err := term.GetSize(descriptor)
		if err != nil || columns == 0 {
			return 80, 24
		}
		return columns, rows
	})
}

func newLiveProgress(w io.Writer, size func() (columns, rows int)) *progress {
	p := &progress{w: w, size: size}
	quit := make(chan struct{})
	var ticking sync.WaitGroup
	p.stop = func() {
		close(quit)
		ticking.Wait()
	}

	ticking.Go(func() {
		ticks := time.Tick(time.Second)
		for {
			select {
			case <-quit:
				return
			case <-ticks:
				p.mu.Lock()
				p.redraw("")
				p.mu.Unlock()
			}
		}
	})
	return p
}

func (p *progress) report(event graph.Event) {
	p.mu.Lock()
	defer p.mu.Unlock()

	name, took := table.Printable(event.Task), event.Took.Round(100*time.Millisecond)
	if p.size == nil {
		p.log(event, name, took)
		return
	}
	if !event.Done {
		p.running = append(p.running, runningTask{name: name, since: time.Now()})
		p.redraw("")
		return
	}

	mark := "✓"
	if event.Err != nil {
		mark = "✗"
	}
	p.running = slices.DeleteFunc(p.running, func(task runningTask) bool { return task.name == name })
	p.redraw(fmt.Sprintf("%s %s (%s)\n", mark, name, took))
}

// log writes one line for an event, which is all that is shown without a terminal.
func (p *progress) log(event graph.Event, name string, took time.Duration) {
	now := time.Now().Format(time.TimeOnly)
	if !event.Done {
		fmt.Fprintf(p.w, "%s start   %s\n", now, name)
		return
	}

	outcome := "done"
	switch {
	case event.Interrupted:
		outcome = "stopped"
	case event.Err != nil:
		outcome = "FAILED"
	}
	fmt.Fprintf(p.w, "%s %-7s %s (%s)\n", now, outcome, name, took)
}

// redraw replaces the list of running tasks, and first writes a line that stays.
func (p *progress) redraw(lasting string) {
	var text strings.Builder
	if p.drawn > 0 {
		fmt.Fprintf(&text, "\x1b[%dF\x1b[J", p.drawn)
	}

	text.WriteString(lasting)
	// The cursor cannot return over a line that has wrapped or scrolled away.
	columns, rows := p.size()
	p.drawn = min(len(p.running), max(rows/2, 1))
	for i, task := range p.running[:p.drawn] {
		line := []rune(fmt.Sprintf("… %s (%s)", task.name, time.Since(task.since).Round(time.Second)))
		if i == p.drawn-1 && p.drawn < len(p.running) {
			line = []rune(fmt.Sprintf("… and %d more", len(p.running)-i))
		}
		text.WriteString(string(line[:min(len(line), max(columns-1, 0))]) + "\n")
	}
	_, _ = io.WriteString(p.w, text.String())
}
