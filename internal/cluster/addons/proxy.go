package addons

import (
	"crypto/rand"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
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

// withProxy adds the proxy's Secret to the objects and has the Deployments use it, if the options name a proxy.
// stored is that Secret as the cluster has it, or nil.
func withProxy(objects []object, o Options, stored *corev1.Secret) []object {
	if o.Proxy == "" {
		return objects
	}

	secret := proxySecret(o.Proxy, stored)
	for _, object := range objects {
		if deployment, ok := object.Object.(*appsv1.Deployment); ok && !object.isExtra {
			useProxy(&deployment.Spec.Template, secret, o.NoProxy)
		}
	}
	return slices.Insert(objects, 0, object{Object: secret, addon: addonCleat})
}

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
		addVariable(container, corev1.EnvVar{Name: "HTTP_PROXY", ValueFrom: url})
		addVariable(container, corev1.EnvVar{Name: "HTTPS_PROXY", ValueFrom: url})
		addVariable(container, corev1.EnvVar{Name: "NO_PROXY", Value: strings.Join(direct, ",")})
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, proxyRevision, secret.Annotations[proxyRevision])
	}
}

// addVariable lets a variable from the values win, since the API server refuses to apply two of one name.
func addVariable(container *corev1.Container, variable corev1.EnvVar) {
	if !slices.ContainsFunc(container.Env, func(other corev1.EnvVar) bool { return other.Name == variable.Name }) {
		container.Env = append(container.Env, variable)
	}
}
