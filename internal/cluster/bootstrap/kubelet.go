package bootstrap

import (
	"encoding/json"
	"fmt"
)

// reservation is what the kubelet withholds from pods.
type reservation struct {
	CPU     string `json:"cpu"`
	Memory  string `json:"memory"`
	Storage string `json:"ephemeral-storage,omitempty"`
}

// kubeletDefaults is cleat's part of a KubeletConfiguration.
type kubeletDefaults struct {
	ServerTLSBootstrap bool            `json:"serverTLSBootstrap"`
	KubeReserved       reservation     `json:"kubeReserved"`
	SystemReserved     reservation     `json:"systemReserved"`
	FeatureGates       map[string]bool `json:"featureGates,omitempty"`
}

// kubeletPatches returns the patches that kubeadm applies to this server's copy of the cluster's kubelet configuration:
// cleat's defaults, and then the group's settings.
func (s Server) kubeletPatches() ([]file, error) {
	defaults, err := json.Marshal(kubeletDefaults{
		ServerTLSBootstrap: true,
		KubeReserved:       kubeReservation(s.CPUs, s.MemoryMB),
		SystemReserved:     reservation{CPU: "40m", Memory: "100Mi"},
		FeatureGates:       s.Cluster.FeatureGates,
	})
	if err != nil {
		return nil, err
	}

	files := []file{secretFile(patchDir+"/kubeletconfiguration0+merge.json", string(defaults))}
	if s.Group.Kubelet != "" {
		files = append(files, secretFile(patchDir+"/kubeletconfiguration1+merge.json", string(s.Group.Kubelet)))
	}
	return files, nil
}

// kubeReservation is for the kubelet and containerd. Their needs grow with the number of pods, which grows more slowly
// than the server.
func kubeReservation(cpus, memoryMB int) reservation {
	const small, medium = 4096, 16384
	memory := min(memoryMB, small)/10 + max(min(memoryMB, medium)-small, 0)/20 + max(memoryMB-medium, 0)/50
	return reservation{CPU: fmt.Sprintf("%dm", 50+5*cpus), Memory: fmt.Sprintf("%dMi", memory), Storage: "1Gi"}
}
