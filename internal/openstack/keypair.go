package openstack

import "context"

func keypairs() resource[struct{}] {
	return resource[struct{}]{
		service: Nova, path: []string{"os-keypairs"}, key: "keypair", noun: "keypair", metric: "keypair",
	}
}

// CreateKeypair imports a public key. A keypair belongs to the user, not the project, and its name is its ID.
func (c *Client) CreateKeypair(ctx context.Context, name, publicKey string) error {
	_, err := keypairs().create(ctx, c, struct {
		Name      string `json:"name"`
		PublicKey string `json:"public_key"`
	}{Name: name, PublicKey: publicKey})
	return err
}

// KeypairNames returns the names of the user's keypairs.
func (c *Client) KeypairNames(ctx context.Context) ([]string, error) {
	type entry struct {
		Keypair struct {
			Name string `json:"name"`
		} `json:"keypair"`
	}
	entries, err := resource[entry](keypairs()).list(ctx, c, nil, nil)
	if err != nil {
		return nil, err
	}

	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.Keypair.Name
	}
	return names, nil
}
