package csi

import (
	"context"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// DriverName is the name that StorageClasses and PersistentVolumes refer to.
const DriverName = "cinder.csi.openstack.org"

// identity is the CSI identity service.
type identity struct {
	spec.UnimplementedIdentityServer
	driver
}

func (i identity) GetPluginInfo(context.Context, *spec.GetPluginInfoRequest) (*spec.GetPluginInfoResponse, error) {
	return &spec.GetPluginInfoResponse{Name: DriverName, VendorVersion: "2.0.0@" + i.version}, nil
}

// GetPluginCapabilities describes the driver as a whole, whichever services this process has.
func (i identity) GetPluginCapabilities(
	context.Context, *spec.GetPluginCapabilitiesRequest,
) (*spec.GetPluginCapabilitiesResponse, error) {
	service := func(t spec.PluginCapability_Service_Type) *spec.PluginCapability {
		inner := &spec.PluginCapability_Service{Type: t}
		return &spec.PluginCapability{Type: &spec.PluginCapability_Service_{Service: inner}}
	}
	expansion := func(t spec.PluginCapability_VolumeExpansion_Type) *spec.PluginCapability {
		inner := &spec.PluginCapability_VolumeExpansion{Type: t}
		return &spec.PluginCapability{Type: &spec.PluginCapability_VolumeExpansion_{VolumeExpansion: inner}}
	}

	capabilities := []*spec.PluginCapability{
		service(spec.PluginCapability_Service_CONTROLLER_SERVICE),
		expansion(spec.PluginCapability_VolumeExpansion_ONLINE),
		expansion(spec.PluginCapability_VolumeExpansion_OFFLINE),
	}
	if i.withTopology {
		capabilities = append(capabilities, service(spec.PluginCapability_Service_VOLUME_ACCESSIBILITY_CONSTRAINTS))
	}
	return &spec.GetPluginCapabilitiesResponse{Capabilities: capabilities}, nil
}

// Probe never calls the cloud: a restart would not end an outage.
func (identity) Probe(context.Context, *spec.ProbeRequest) (*spec.ProbeResponse, error) {
	return &spec.ProbeResponse{Ready: wrapperspb.Bool(true)}, nil
}
