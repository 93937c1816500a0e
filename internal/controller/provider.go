package controller

import cloudprovider "k8s.io/cloud-provider"

// provider is the cloud as the library sees it: instances and nothing else.
type provider struct {
	initialize func()
	// instances is set by initialize, unless the node controllers are off.
	instances cloudprovider.InstancesV2
}

func (p *provider) Initialize(cloudprovider.ControllerClientBuilder, <-chan struct{}) { p.initialize() }

func (p *provider) InstancesV2() (cloudprovider.InstancesV2, bool) {
	return p.instances, p.instances != nil
}

func (*provider) Instances() (cloudprovider.Instances, bool)       { return nil, false }
func (*provider) LoadBalancer() (cloudprovider.LoadBalancer, bool) { return nil, false }
func (*provider) Zones() (cloudprovider.Zones, bool)               { return nil, false }
func (*provider) Clusters() (cloudprovider.Clusters, bool)         { return nil, false }
func (*provider) Routes() (cloudprovider.Routes, bool)             { return nil, false }
func (*provider) ProviderName() string                             { return providerName }
func (*provider) HasClusterID() bool                               { return true }
