package gateway

import (
	"cmp"
	"net/netip"

	"k8s.io/utils/ptr"
	v1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/clip"
	"cleat/internal/fault"
	"cleat/internal/lb/model"
)

// readAddresses puts spec.addresses into the model. A Gateway has one address, which is IPv4 unless it names another.
func (b *builder) readAddresses(want *model.LoadBalancer) {
	want.SettingNames.RequestedAddress = "spec.addresses"
	want.SettingNames.Families = "spec.addresses"

	// The family of a load balancer is fixed, so one that serves keeps it when spec.addresses is emptied or misspelt.
	if published := want.Record.Published; len(published) > 0 {
		want.Address.Families = []model.Family{model.FamilyOf(published[0])}
	}

	if err := checkAddressTypes(b.gateway.Spec.Addresses); err != nil {
		b.refusal = cmp.Or(b.refusal, newProblem(v1.GatewayReasonUnsupportedAddress, err))
		want.Problems = append(want.Problems, err)
		return
	}

	address, err := requestedAddress(b.gateway.Spec.Addresses)
	if err != nil {
		b.unusableAddress = newProblem(v1.GatewayReasonAddressNotUsable, err)
		want.Problems = append(want.Problems, err)
		return
	}
	if address.IsValid() {
		want.Address.Requested = address
		want.Address.Families = []model.Family{model.FamilyOf(address)}
	}
}

func checkAddressTypes(addresses []v1.GatewaySpecAddress) error {
	for _, address := range addresses {
		if addressType := ptr.Deref(address.Type, v1.IPAddressType); addressType != v1.IPAddressType {
			return fault.Errorf("spec.addresses has one of the type %s", addressType).WithFix("use the type IPAddress")
		}
	}
	return nil
}

// requestedAddress returns an address that is not valid if the cloud may choose.
func requestedAddress(addresses []v1.GatewaySpecAddress) (netip.Addr, error) {
	if len(addresses) > 1 {
		return netip.Addr{}, fault.Errorf("spec.addresses has %d items, and a Gateway gets one address", len(addresses)).
			WithFix("keep one, and make a Gateway for each of the others")
	}
	if len(addresses) == 0 || addresses[0].Value == "" {
		return netip.Addr{}, nil
	}

	address, err := netip.ParseAddr(addresses[0].Value)
	if err != nil || !address.IsGlobalUnicast() || address.Zone() != "" {
		return netip.Addr{}, fault.Errorf("spec.addresses has %q, which no load balancer can have",
			clip.Quote(addresses[0].Value)).WithFix("name a floating IP or an address of the subnet, or leave it out")
	}
	return address.Unmap(), nil
}

// publishedAddresses returns the IP addresses in the Gateway's status.
func publishedAddresses(gateway *v1.Gateway) []netip.Addr {
	var addresses []netip.Addr
	for _, published := range gateway.Status.Addresses {
		if address, err := netip.ParseAddr(published.Value); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

func statusAddresses(addresses []netip.Addr) []v1.GatewayStatusAddress {
	var list []v1.GatewayStatusAddress
	for _, address := range addresses {
		list = append(list, v1.GatewayStatusAddress{Type: new(v1.IPAddressType), Value: address.String()})
	}
	return list
}
