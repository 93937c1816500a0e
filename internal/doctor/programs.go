package doctor

import (
	"context"

	"cleat/internal/installed"
)

// program is an installed controller or volume driver, with what the checks know about its needs.
type program struct{ installed.Program }

func (c *cluster) findPrograms(ctx context.Context) ([]installed.Program, error) {
	return installed.Find(ctx, c.kube)
}

// program returns the first of a kind. Its flags only refine a check, so a failure to look is left to cluster.rbac.
func (c *cluster) program(kind installed.Kind) program {
	all, _ := c.programs()
	return program{installed.First(all, kind)}
}
