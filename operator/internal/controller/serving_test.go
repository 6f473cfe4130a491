package controller

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/internal/serving"
)

func TestEachSecretForMetricsIsReplacedByItself(t *testing.T) {
	server := apitest.Start(t)
	api, err := client.New(server.As(t, "operator"), client.Options{})
	require.NoError(t, err)
	secrets := &servingSecrets{Client: api, namespace: apitest.Namespace}
	without := func(name string) serving.Access {
		require.NoError(t, client.IgnoreNotFound(server.Delete(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: apitest.Namespace, Name: name}})))
		apitest.Eventually(t, func(c *assert.CollectT) { assert.NoError(c, secrets.step(t.Context())) })
		access, err := serving.ReadAccess(t.Context(), server, apitest.Namespace)
		require.NoError(t, err)
		return access
	}
	first := without("another")
	require.Equal(t, first, without("another"))

	second := without(serving.ClientSecret)
	require.NotEqual(t, first.Token, second.Token)
	require.Equal(t, first.Authority, second.Authority)

	third := without(serving.ServerSecret)
	require.Equal(t, second.Token, third.Token)
	require.NotEqual(t, second.Authority, third.Authority)
}
