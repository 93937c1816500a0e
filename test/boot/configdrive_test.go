//go:build e2e

package boot

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
)

type object = map[string]any

// writeConfigDrive writes what Nova would, as the folder drive and as the image drive.iso.
func (g *guest) writeConfigDrive() error {
	described := object{
		"uuid": g.id, "name": g.name, "hostname": "host-" + g.name + ".novalocal", "availability_zone": g.zone,
	}
	if len(g.metadata) > 0 {
		described["meta"] = g.metadata
	}
	metadata, err := json.Marshal(described)
	if err != nil {
		return err
	}
	network, err := json.Marshal(g.networkData())
	if err != nil {
		return err
	}

	latest := g.dir + "/drive/openstack/latest"
	if err := os.MkdirAll(latest, 0o700); err != nil {
		return err
	}
	files := map[string][]byte{"meta_data.json": metadata, "network_data.json": network, "user_data": g.userData}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(latest, name), content, 0o600); err != nil {
			return err
		}
	}
	_, err = execute("genisoimage", "-quiet", "-r", "-J", "-V", "config-2", "-o", g.dir+"/drive.iso", g.dir+"/drive")
	return err
}

// networkData gives each interface a static address. The gateway is named as the resolver, and answers no query.
func (g *guest) networkData() object {
	var links, networks []object
	for i, n := range g.nics {
		link := fmt.Sprint("port", i)
		routes := []object{}
		if n.gateway.IsValid() {
			routes = append(routes, object{"network": "0.0.0.0", "netmask": "0.0.0.0", "gateway": n.gateway})
		}
		links = append(links, object{"id": link, "type": "ovs", "ethernet_mac_address": n.mac, "mtu": n.mtu})
		networks = append(networks, object{
			"id": fmt.Sprint("network", i), "link": link, "type": "ipv4", "routes": routes,
			"ip_address": n.address.Addr(), "netmask": net.IP(net.CIDRMask(n.address.Bits(), 32)).String(),
		})
	}
	resolver := object{"type": "dns", "address": g.nics[0].gateway}
	return object{"links": links, "networks": networks, "services": []object{resolver}}
}
