package sim

import "fmt"

// Seed names what every cloud starts with. It also has the flavors m1.tiny, m1.small, m1.medium and
// m1.large (IDs 1 to 4), the zones az1 to az3, and no servers.
type Seed struct {
	// The member demo of the project demo.
	ProjectID, ProjectName     string
	UserID, Username, Password string
	// The external network public, with 198.18.0.0/16 and 2001:db8::/64. Another project owns it.
	PublicNetworkID, PublicSubnetID, PublicSubnetV6ID string
	// The network private, with 10.0.0.0/20 and fd00:10::/64.
	NetworkID, SubnetID, SubnetV6ID string
	// The router between them.
	RouterID string
	// The public images tiny, which fits any flavor, and ubuntu-24.04, which needs 8 GiB of disk and 1 GiB of memory.
	ImageID, UbuntuImageID string
}

// Seed returns the IDs and names of what the cloud started with.
func (c *Cloud) Seed() Seed { return c.seed }

func (c *Cloud) addSeed() {
	s := &c.seed
	s.ProjectName, s.Username, s.Password = "demo", "demo", "demo-secret"
	s.ProjectID = c.AddProject(s.ProjectName).ID
	s.UserID = c.AddUser(User{Name: s.Username, Password: s.Password, ProjectIDs: []string{s.ProjectID}}).ID

	operator := c.AddProject("admin").ID
	s.PublicNetworkID = c.AddNetwork(NetworkSpec{Name: "public", ProjectID: operator, External: true}).ID
	s.PublicSubnetID = c.AddSubnet(SubnetSpec{Name: "public-v4", NetworkID: s.PublicNetworkID, CIDR: "198.18.0.0/16"}).ID
	s.PublicSubnetV6ID = c.AddSubnet(SubnetSpec{Name: "public-v6", NetworkID: s.PublicNetworkID, CIDR: "2001:db8::/64"}).ID

	s.RouterID = c.AddRouter(RouterSpec{Name: "router", ExternalNetworkID: s.PublicNetworkID}).ID
	s.NetworkID = c.AddNetwork(NetworkSpec{Name: "private"}).ID
	s.SubnetID = c.AddSubnet(SubnetSpec{
		Name:      "private-v4",
		NetworkID: s.NetworkID,
		CIDR:      "10.0.0.0/20",
		RouterID:  s.RouterID,
	}).ID

	s.SubnetV6ID = c.AddSubnet(SubnetSpec{
		Name:      "private-v6",
		NetworkID: s.NetworkID,
		CIDR:      "fd00:10::/64",
		RouterID:  s.RouterID,
	}).ID

	s.ImageID = c.AddImage(Image{Name: "tiny", Size: 4096}).ID
	s.UbuntuImageID = c.AddImage(Image{
		ID: "7e57ab1e-0000-4000-8000-000000002404", Name: "ubuntu-24.04", Size: 600 << 20, MinDisk: 8, MinRAM: 1024,
	}).ID
	c.AddFlavor(Flavor{ID: "1", Name: "m1.tiny", VCPUs: 1, RAM: 512, Disk: 1})
	c.AddFlavor(Flavor{ID: "2", Name: "m1.small", VCPUs: 1, RAM: 2048, Disk: 20})
	c.AddFlavor(Flavor{ID: "3", Name: "m1.medium", VCPUs: 2, RAM: 4096, Disk: 40})
	c.AddFlavor(Flavor{ID: "4", Name: "m1.large", VCPUs: 4, RAM: 8192, Disk: 80})
	c.nova.zones = []string{"az1", "az2", "az3"}
}

// AuthURL is Keystone's URL in a cloud served at baseURL.
func AuthURL(baseURL string) string { return baseURL + "/identity/v3" }

// CloudConf returns a cloud.conf for the seeded user of the cloud served at baseURL. It ends in its
// [LoadBalancer] section, so more keys can be appended.
func (c *Cloud) CloudConf(baseURL string) string {
	s := c.seed
	return c.cloudConf(baseURL,
		fmt.Sprintf("username=%s\npassword=%s\ntenant-id=%s\ndomain-name=Default", s.Username, s.Password, s.ProjectID))
}

// CloudConfFor is CloudConf with an application credential in place of the password.
func (c *Cloud) CloudConfFor(baseURL string, cred ApplicationCredential) string {
	return c.cloudConf(baseURL,
		fmt.Sprintf("application-credential-id=%s\napplication-credential-secret=%s", cred.ID, cred.Secret))
}

func (c *Cloud) cloudConf(baseURL, credentials string) string {
	defer c.lock()()
	return fmt.Sprintf("[Global]\nauth-url=%s\n%s\nregion=%s\n\n[LoadBalancer]\nsubnet-id=%s\nfloating-network-id=%s\n",
		AuthURL(baseURL), credentials, c.opts.Region, c.seed.SubnetID, c.seed.PublicNetworkID)
}
