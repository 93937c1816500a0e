package owner

import (
	"strings"

	"cleat/internal/lb/model"
)

// CertificatePrefix starts the name of every secret that cleat stores in Barbican. It is followed by
// CLUSTER-ID/OWNER-HASH/SOURCE-HASH/FINGERPRINT, so that a renewed certificate is a secret of another name.
const CertificatePrefix = markPrefix + "certificate="

// CertificateName is what the name of such a secret says.
type CertificateName struct {
	ClusterID string
	// OwnerHash stands for the owner's key, and SourceHash for the certificate's source.
	OwnerHash   string
	SourceHash  string
	Fingerprint string
}

func (n CertificateName) String() string {
	return CertificatePrefix + strings.Join([]string{n.ClusterID, n.OwnerHash, n.SourceHash, n.Fingerprint}, "/")
}

// ParseCertificateName undoes CertificateName.String.
func ParseCertificateName(name string) (CertificateName, bool) {
	value, hasPrefix := strings.CutPrefix(name, CertificatePrefix)
	parts := strings.Split(value, "/")
	if !hasPrefix || len(parts) != 4 {
		return CertificateName{}, false
	}
	return CertificateName{ClusterID: parts[0], OwnerHash: parts[1], SourceHash: parts[2], Fingerprint: parts[3]}, true
}

// CertificateName returns the name under which one of the owner's certificates is stored.
func (id *Identity) CertificateName(certificate model.Certificate) CertificateName {
	return CertificateName{
		ClusterID:   id.cluster.IDs[0],
		OwnerHash:   longHash(id.key),
		SourceHash:  longHash(certificate.Source),
		Fingerprint: certificate.Fingerprint(),
	}
}

// OwnsCertificate reports whether this cluster has stored the secret of that name for the owner.
func (id *Identity) OwnsCertificate(secretName string) bool {
	name, ok := ParseCertificateName(secretName)
	return ok && id.cluster.hasID(name.ClusterID) && name.OwnerHash == longHash(id.key)
}
