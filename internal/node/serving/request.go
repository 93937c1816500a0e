// Package serving decides, without I/O, whether a kubelet may have the serving certificate that it asks for. A kubelet
// writes its own Node's addresses and chooses its provider ID, so only the cloud's word counts as proof.
package serving

import (
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	certv1 "k8s.io/api/certificates/v1"

	"cleat/internal/fault"
)

const (
	userPrefix = "system:node:"
	nodesGroup = "system:nodes"
)

// Claim is what a well-formed request of a kubelet asks to have certified.
type Claim struct {
	Names     []string
	Addresses []netip.Addr
}

// NodeName returns the Node whose kubelet has made a request. The API server has authenticated that name.
func NodeName(request *certv1.CertificateSigningRequest) (name string, isKubelet bool) {
	name, isKubelet = strings.CutPrefix(request.Spec.Username, userPrefix)
	return name, isKubelet && name != "" && slices.Contains(request.Spec.Groups, nodesGroup)
}

// Parse returns the Claim of a request, or fails if the request differs in any way from those that a kubelet makes.
func Parse(request *certv1.CertificateSigningRequest) (Claim, error) {
	content, err := readContent(request)
	if err != nil {
		return Claim{}, fault.Errorf("the request is not a kubelet's: %w", err).
			WithFix("find out what has made it, and deny it with kubectl certificate deny")
	}

	var claim Claim
	for _, name := range content.DNSNames {
		claim.Names = append(claim.Names, strings.ToLower(name))
	}
	for _, ip := range content.IPAddresses {
		address, _ := netip.AddrFromSlice(ip) // x509 has checked the length
		claim.Addresses = append(claim.Addresses, address.Unmap())
	}
	return claim, nil
}

func readContent(request *certv1.CertificateSigningRequest) (*x509.CertificateRequest, error) {
	spec := request.Spec
	if spec.SignerName != certv1.KubeletServingSignerName {
		return nil, fmt.Errorf("its signer is %s", spec.SignerName)
	}
	if _, isKubelet := NodeName(request); !isKubelet {
		return nil, fmt.Errorf("its requester %q is not a Node in the group %s", spec.Username, nodesGroup)
	}
	if !areServingUsages(spec.Usages) {
		return nil, fmt.Errorf("its usages are %q", spec.Usages)
	}

	block, _ := pem.Decode(spec.Request)
	if block == nil || block.Type != "CERTIFICATE REQUEST" {
		return nil, errors.New("it holds no certificate request in PEM")
	}
	content, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return nil, fmt.Errorf("read it: %w", err)
	}
	return content, checkContent(content, spec.Username)
}

// areServingUsages accepts the two sets that kubelets ask for. Only an RSA key has key encipherment.
func areServingUsages(usages []certv1.KeyUsage) bool {
	sorted := slices.Sorted(slices.Values(usages))
	plain := []certv1.KeyUsage{certv1.UsageDigitalSignature, certv1.UsageServerAuth}
	withRSA := []certv1.KeyUsage{certv1.UsageDigitalSignature, certv1.UsageKeyEncipherment, certv1.UsageServerAuth}
	return slices.Equal(sorted, plain) || slices.Equal(sorted, withRSA)
}

func checkContent(content *x509.CertificateRequest, requester string) error {
	if err := content.CheckSignature(); err != nil {
		return fmt.Errorf("check its signature: %w", err)
	}

	subject := content.Subject
	namesRequester := subject.CommonName == requester && slices.Equal(subject.Organization, []string{nodesGroup})
	hasNothingElse := len(subject.Names) == 2
	if !namesRequester || !hasNothingElse {
		return fmt.Errorf("its subject is %q, and not \"CN=%s,O=%s\"", subject, requester, nodesGroup)
	}

	alternativeNames := asn1.ObjectIdentifier{2, 5, 29, 17}
	for _, extension := range content.Extensions {
		if !extension.Id.Equal(alternativeNames) {
			return fmt.Errorf("it asks for the extension %s", extension.Id)
		}
	}
	if len(content.EmailAddresses) > 0 || len(content.URIs) > 0 {
		return errors.New("it asks for an email address or a URI")
	}
	if len(content.DNSNames) == 0 && len(content.IPAddresses) == 0 {
		return errors.New("it asks for no name and no address")
	}
	return nil
}
