package addons_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/cluster/addons"
	"cleat/internal/localkube/kubetest"
)

func TestUpdateKeepsWhatTheOperatorOwnsOrHasEdited(t *testing.T) {
	t.Parallel()
	r := newTestCluster(kubetest.Start(t))
	classes := r.StorageV1().StorageClasses()
	reset := func(t *testing.T, existing ...*storagev1.StorageClass) {
		t.Helper()
		if err := classes.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}); err != nil {
			t.Fatal(err)
		}
		for _, class := range existing {
			must(classes.Create(t.Context(), class, metav1.CreateOptions{}))(t)
		}
		r.o = options()
		r.converge(t)
	}

	for _, annotation := range []string{isDefault, "storageclass.beta.kubernetes.io/is-default-class"} {
		t.Run("a default class that exists", func(t *testing.T) {
			reset(t, &storagev1.StorageClass{
				ObjectMeta:  metav1.ObjectMeta{Name: "keep", Annotations: map[string]string{annotation: "true"}},
				Provisioner: "nfs.test",
			})
			if r.class(t).Annotations[isDefault] == "true" {
				t.Errorf("cinder has taken the default from a class with %s", annotation)
			}
		})
	}

	t.Run("edits of cleat's class", func(t *testing.T) {
		reset(t)
		edited := r.class(t)
		edited.Annotations[isDefault], edited.MountOptions = "false", []string{"noatime"}
		must(classes.Update(t.Context(), edited, metav1.UpdateOptions{}))(t)
		r.wantWrites(t)

		r.o.VolumeType = "fast"
		r.wantWrites(t, class)
		got := r.class(t)
		if got.Parameters["type"] != "fast" || got.Annotations[isDefault] != "false" || len(got.MountOptions) != 1 {
			t.Errorf("the class is %v", got)
		}
	})

	t.Run("a class that was made again to retain volumes", func(t *testing.T) {
		reset(t)
		copied := r.class(t)
		copied.ObjectMeta = metav1.ObjectMeta{Name: copied.Name, Annotations: copied.Annotations, Labels: copied.Labels}
		copied.ReclaimPolicy = new(corev1.PersistentVolumeReclaimRetain)
		reset(t, copied)
		r.o.VolumeType = "fast"
		r.wantWrites(t)
		if got := r.class(t); *got.ReclaimPolicy != corev1.PersistentVolumeReclaimRetain {
			t.Errorf("the class is %v", got)
		}
	})

	t.Run("Flannel's settings, and a Secret that has the name of cleat's", func(t *testing.T) {
		reset(t)
		settings := must(r.CoreV1().ConfigMaps(addons.Namespace).Get(t.Context(), "flannel", get))(t)
		settings.Data["network.json"] = `{"Network": "10.244.0.0/16", "Backend": {"Type": "vxlan", "MTU": 1400}}`
		must(r.CoreV1().ConfigMaps(addons.Namespace).Update(t.Context(), settings, metav1.UpdateOptions{}))(t)
		r.wantWrites(t)

		theirs := &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: "cleat-proxy"},
			StringData: map[string]string{"url": "theirs"},
		}
		must(r.CoreV1().Secrets(addons.Namespace).Create(t.Context(), theirs, metav1.CreateOptions{}))(t)
		r.o.Proxy = "http://proxy.test"
		if names, err := addons.Apply(t.Context(), r.config, r.o); err == nil {
			t.Errorf("it wrote %q", names)
		}
	})
}
