// Package service is the front end for Services of the type LoadBalancer. It builds a model from a Service, the
// cluster's settings, its Nodes and its pods, and writes the outcome back into the Service. It does no I/O.
//
// To add an annotation:
//
//  1. Declare it in annotations.go, with a field in annotationValues. That gives it parsing, a limit, the spelling
//     check and, after "make generate", its row in the reference. A default other than zero goes in defaultValues.
//  2. Give it a field in lb/model, and copy the value there in build.go or, if it concerns a port, in ports.go.
//  3. Act on the field in the planner of that resource in the package lb, such as plan_listener.go: both in the
//     request that creates the resource, and in the comparison with one that exists.
//  4. If its default could open or lose something, say what applies to a malformed value in readAnnotations, and to
//     a misspelt key in takeSafeSide in unknown.go.
package service

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/clip"
	"cleat/internal/config"
	"cleat/internal/fault"
	"cleat/internal/lb/model"
)

// Request is what one Service asks for.
type Request struct {
	Model *model.LoadBalancer

	// hostname, if set, is shown in the status in place of the addresses.
	hostname string
	// usesProxyProtocol tells that the pods expect a PROXY header.
	usesProxyProtocol bool
	settings          *config.LoadBalancer
}

// Builder builds complete requests, with the Nodes and the pods.
type Builder struct {
	Config *config.Config
	// EndpointSlices may be nil, which stands for none.
	EndpointSlices EndpointSlices
}

// Build is Read with the Nodes, which include those that are leaving, and with the places of the Service's pods.
func (b Builder) Build(service *corev1.Service, nodes []model.Node) *Request {
	request := Read(service, b.Config)
	request.Model.Nodes.All = nodes
	if b.EndpointSlices == nil {
		return request
	}

	endpointSlices, err := b.EndpointSlices(service)
	request.Model.Nodes.PodsErr = err
	for i, port := range service.Spec.Ports {
		request.Model.Pools[i].Pods = podsBehind(port, endpointSlices, IsLocal(service))
	}
	return request
}

// Read returns what a Service and the cluster's settings ask for. It does not fail: all that cannot be met is listed
// in the model's Problems, at once.
func Read(service *corev1.Service, settings *config.Config) *Request {
	r := &reader{
		service:  service,
		settings: settings,
		values:   defaultValues(settings.LoadBalancer),
		given:    map[string]bool{},
		want: &model.LoadBalancer{
			Owner:          OwnerOf(service),
			OwnerCreatedAt: service.CreationTimestamp.Time,
			Retired:        service.Spec.Type != corev1.ServiceTypeLoadBalancer || service.DeletionTimestamp != nil,
			SettingNames:   settingNames(),
		},
	}
	declared := declare(&r.values)

	r.readAnnotations(declared)
	r.readOwnership()
	r.readNodeChoice()
	r.readPlacement()
	r.readAddress()
	r.readPorts()
	r.readSourceRanges()
	r.readUnknown(declared)

	return &Request{
		Model:             r.want,
		hostname:          r.values.hostname,
		usesProxyProtocol: slices.ContainsFunc(r.want.Pools, expectsProxyHeader),
		settings:          &settings.LoadBalancer,
	}
}

// OwnerOf returns a Service as the owner of a load balancer.
func OwnerOf(service *corev1.Service) model.Owner {
	return model.Owner{
		Kind:      model.KindService,
		Namespace: service.Namespace,
		Name:      service.Name,
		UID:       string(service.UID),
	}
}

func settingNames() model.SettingNames {
	return model.SettingNames{
		LoadBalancerID:   IDAnnotation,
		Address:          AddressAnnotation,
		Internal:         InternalAnnotation,
		PortID:           portAnnotation,
		SharedWith:       SharedAnnotation,
		ApplyHeld:        ApplyHeldAnnotation,
		RequestedAddress: "spec.loadBalancerIP",
		Families:         "spec.ipFamilies",
		ExcludeLabel:     corev1.LabelNodeExcludeBalancers,
	}
}

func defaultValues(settings config.LoadBalancer) annotationValues {
	return annotationValues{
		networks:        config.LoadBalancerClass{FloatingNetworkID: settings.FloatingNetworkID},
		flavorID:        settings.FlavorID,
		zone:            settings.AvailabilityZone,
		selector:        settings.NodeSelector,
		method:          settings.Method,
		connectionLimit: -1,
		timeouts:        model.DefaultTimeouts(),
		tlsRef:          settings.DefaultTLSContainerRef,
		monitor: model.Monitor{
			Enabled:        settings.CreateMonitor,
			Delay:          int(settings.MonitorDelay / time.Second),
			Timeout:        int(settings.MonitorTimeout / time.Second),
			MaxRetries:     settings.MonitorMaxRetries,
			MaxRetriesDown: settings.MonitorMaxRetriesDown,
		},
	}
}

// reader fills in the model of one Service.
type reader struct {
	service  *corev1.Service
	settings *config.Config
	values   annotationValues
	// given holds the keys of the annotations that the Service sets.
	given map[string]bool
	want  *model.LoadBalancer
}

func (r *reader) refuse(problem error) { r.want.Problems = append(r.want.Problems, problem) }

func (r *reader) readAnnotations(declared []Annotation) {
	for _, annotation := range declared {
		text, present := r.service.Annotations[annotation.Key]
		countsAsAbsent := text == "" && !annotation.Value.EmptyCounts
		if !present || countsAsAbsent {
			continue
		}
		r.given[annotation.Key] = true

		err := annotation.parse(text)
		if err == nil {
			continue
		}
		r.refuse(err)

		// The defaults of these two would release an address or select Nodes against the user's wish.
		switch annotation.Key {
		case keepAnnotation:
			r.values.keep = true
		case selectorAnnotation:
			r.want.Nodes.Selector.Broken = true
		}
	}
}

func (r *reader) readOwnership() {
	ingresses := r.service.Status.LoadBalancer.Ingress
	r.want.Record = model.Record{
		LoadBalancerID: r.values.loadBalancerID,
		Address:        r.values.address,
		HasStatus:      len(ingresses) > 0,
	}
	for _, ingress := range ingresses {
		if published, err := netip.ParseAddr(ingress.IP); err == nil {
			r.want.Record.Published = append(r.want.Record.Published, published)
		}
	}

	r.want.SharedWith = r.values.sharedWith
	r.want.ApplyHeld = r.values.applyHeld
}

func (r *reader) isInternal() bool { return r.values.internal || r.settings.LoadBalancer.Internal }

// readPlacement takes each network from the class, the annotations or the configuration, in the order of precedence
// that cloud-provider-openstack has for it.
func (r *reader) readPlacement() {
	class, known := r.settings.Classes[r.values.class]
	if !known && r.values.class != "" {
		r.refuse(fault.Errorf("annotation %s is %q, but the configuration has no such [LoadBalancerClass] section",
			ClassAnnotation, clip.Quote(r.values.class)).
			WithSetting(ClassAnnotation).WithChoices(slices.Sorted(maps.Keys(r.settings.Classes))...).
			WithFix("correct the annotation, or add the section"))
	}
	own := r.values.networks
	defaults := r.settings.LoadBalancer.LoadBalancerClass

	first, second := class, own
	if r.isInternal() {
		first, second = own, class
	}
	r.want.Placement = model.Placement{
		SubnetID:    cmp.Or(first.SubnetID, second.SubnetID, defaults.SubnetID),
		SubnetIsOwn: r.given[subnetAnnotation],
		NetworkID:   cmp.Or(first.NetworkID, second.NetworkID, defaults.NetworkID),
		PortID:      r.values.portID,
		MemberSubnetID: cmp.Or(own.MemberSubnetID, class.MemberSubnetID, defaults.MemberSubnetID,
			defaults.SubnetID, own.SubnetID, class.SubnetID),
		FlavorID: r.values.flavorID,
		Zone:     r.values.zone,
	}

	r.want.Address.Floating.NetworkID = cmp.Or(class.FloatingNetworkID, own.FloatingNetworkID)
	r.readFloatingSubnet(class, own, defaults)
}

// readFloatingSubnet takes the first of the sources that chooses a subnet in any way.
func (r *reader) readFloatingSubnet(sources ...config.LoadBalancerClass) {
	floating := &r.want.Address.Floating
	for _, source := range sources {
		if source.FloatingSubnetID != "" {
			floating.SubnetID = source.FloatingSubnetID
			return
		}

		filter, err := model.NewSubnetFilter(source.FloatingSubnet, source.FloatingSubnetTags)
		if err != nil {
			r.refuse(err)
			return
		}
		if filter.InUse() {
			floating.Subnets = filter
			return
		}
	}
}

func (r *reader) readAddress() {
	want := &r.want.Address
	for _, family := range r.service.Spec.IPFamilies {
		want.Families = append(want.Families, model.Family(family))
	}
	if len(want.Families) == 0 {
		want.Families = []model.Family{model.IPv4}
	}

	internal, present := r.service.Annotations[InternalAnnotation]
	want.Internal = r.isInternal()
	want.InternalIsBlank = present && internal == ""
	want.Floating.Keep = r.values.keep

	if text := r.service.Spec.LoadBalancerIP; text != "" {
		r.readRequestedAddress(text)
	}
}

func (r *reader) readRequestedAddress(text string) {
	want := &r.want.Address
	requested, err := netip.ParseAddr(text)
	if err != nil {
		r.refuse(fault.Errorf("spec.loadBalancerIP is %q", clip.Quote(text)).WithFix("use one IP address"))

		// A text such as 192.0.2.1/32 shows that the user wants the present address, which must then not be released.
		present := r.want.Record.Address
		if present.IsValid() && strings.Contains(text, present.String()) {
			want.Floating.Keep = true
		}
		return
	}

	want.Requested = requested
	if family := model.FamilyOf(requested); !slices.Contains(want.Families, family) {
		r.refuse(fault.Errorf("spec.loadBalancerIP %s is %s, but spec.ipFamilies is %v",
			clip.Quote(text), family, want.Families).WithFix("change one of them"))
	}
}
