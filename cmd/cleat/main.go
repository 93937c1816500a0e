// Command cleat runs Kubernetes on OpenStack.
package main

import (
	"os"

	"cleat/internal/cli"
)

func main() {
	os.Exit(cli.Main(os.Args, os.Stdout, os.Stderr))
}
