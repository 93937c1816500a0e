package addons

import (
	"crypto/rand"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	proxySecretName = "cleat-proxy"
	proxyKey        = "url"
	// proxyRevision changes with the URL, and so replaces the pods. It is random, since a hash would let those
	// who may read pods test guesses at the password.
	proxyRevision = "cleat/proxy-revision"
)

// proxySecret returns the Secret for a URL. have is the one in the cluster, or nil.
func proxySecret(url string, have *corev1.Secret) *corev1.Secret {
	revision := rand.Text()
	if have != nil && string(have.Data[proxyKey]) == url && have.Annotations[proxyRevision] != "" {
		revision = have.Annotations[proxyRevision]
	}
	return &corev1.Secret{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{
			Name: proxySecretName, Namespace: Namespace, Annotations: map[string]string{proxyRevision: revision},
		},
		Data: map[string][]byte{proxyKey: []byte(url)},
	}
}

// useProxy gives the proxy to the containers that have the cloud's credential.
func useProxy(pod *corev1.PodTemplateSpec, secret *corev1.Secret, noProxy []string) {
	url := &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{
		LocalObjectReference: corev1.LocalObjectReference{Name: secret.Name}, Key: proxyKey,
	}}
	direct := []string{"$(KUBERNETES_SERVICE_HOST)"}
	for _, host := range noProxy {
		direct = append(direct, literal(host))
	}

	for i := range pod.Spec.Containers {
		container := &pod.Spec.Containers[i]
		if !slices.ContainsFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == SecretName }) {
			continue
		}
		container.Env = append(container.Env,
			corev1.EnvVar{Name: "HTTP_PROXY", ValueFrom: url},
			corev1.EnvVar{Name: "HTTPS_PROXY", ValueFrom: url},
			corev1.EnvVar{Name: "NO_PROXY", Value: strings.Join(direct, ",")})
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, proxyRevision, secret.Annotations[proxyRevision])
	}
}
